"""The optimized twin: what it shares with the plain model, and what it leaves alone."""

import copy
import pickle
from functools import partial

import peft
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

import kinema
from kinema.acceleration import optimize
from kinema.acceleration.folding import fold_batch_norm

QUICK = ["tsm_r18", "geodeformer_xs"]
SLOW = ["tanet_r50", "tea_r50", "tdn_r50", "slowonly_r50", "uniformer_s"]
FAMILIES = [*QUICK, *(pytest.param(name, marks=pytest.mark.sweep) for name in SLOW)]


def model_and_clips(name):
    model = kinema.create_model(name, 3, frames=2, size=32, dropout=0, drop_path=0).double()
    for key, parameter in model.named_parameters():
        if "offset" in key:  # at the identity, the warp's gradient has a kink
            nn.init.normal_(parameter, std=0.05)
    return model, torch.randn(3, 10 if name == "tdn_r50" else 2, 3, 32, 32, dtype=torch.float64)


def logits_and_gradients(forward, model, clips):
    model.zero_grad()
    logits = forward(clips)
    logits.square().sum().backward()
    return logits, {key: p.grad for key, p in model.named_parameters() if p.grad is not None}


def assert_same_results(model, clips, forward=None):
    expected = logits_and_gradients(model, model, clips)
    torch.testing.assert_close(logits_and_gradients(forward or optimize(model), model, clips), expected)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_twin_has_the_models_tensors_and_results(name, training):
    model, clips = model_and_clips(name)
    classes = [type(module) for module in model.modules()]
    fast = optimize(model.train(training))
    assert fast is not model and optimize(fast) is fast
    assert [type(module) for module in model.modules()] == classes
    ours, theirs = (one.state_dict(keep_vars=True) for one in (fast, model))
    assert list(ours) == list(theirs) and all(ours[key] is theirs[key] for key in ours)
    assert_same_results(model, clips)


@settings(max_examples=8)
@given(st.tuples(st.integers(1, 3), st.integers(1, 5)), st.tuples(*[st.integers(16, 45)] * 2))
def test_the_twin_agrees_on_clips_of_any_shape(batch_and_frames, size):
    torch.manual_seed(0)
    model, _ = model_and_clips("geodeformer_xs")
    assert_same_results(model, torch.randn(*batch_and_frames, 3, *size, dtype=torch.float64))


def test_mode_type_and_checkpointing_change_for_both():
    model, clips = model_and_clips("tsm_r18")
    fast = optimize(model)
    model.eval().float()
    assert not any(module.training for module in fast.modules())
    assert fast(clips.float()).dtype == torch.float32
    model.freeze([model.stem])
    fast.train().checkpointing = True
    assert (model.training, model.checkpointing, fast.stem.training) == (True, True, False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_of_a_twin_stands_alone(duplicate):
    model, clips = model_and_clips("geodeformer_xs")
    other, expected = duplicate(optimize(model)).eval(), model(clips)
    assert model.training and optimize(other) is other
    nn.init.zeros_(model.head.weight)
    torch.testing.assert_close(other(clips), expected)


@pytest.mark.parametrize("name", QUICK)
def test_hooks_that_come_later_fire_and_count(name):
    model, clips = model_and_clips(name)
    fast, called = optimize(model), []
    kinds = nn.Conv2d | nn.Conv3d | nn.Linear | nn.BatchNorm2d
    layers = {key: layer for key, layer in model.named_modules() if isinstance(layer, kinds)}
    for key, layer in layers.items():
        layer.register_forward_hook(lambda _, __, output, key=key: called.append(key) or output + 0.01)
    fast.eval()(clips)
    assert set(called) == set(layers)
    assert_same_results(model.train(), clips, fast)


@pytest.mark.parametrize("name", QUICK)
def test_adapters_are_not_passed_over(name):
    model, clips = model_and_clips(name)
    config = peft.LoraConfig(r=2, target_modules=["conv", "qkv", "fc1"], init_lora_weights=False)
    peft.inject_adapter_in_model(config, model).eval()
    assert_same_results(model, clips)
    torch.testing.assert_close(fold_batch_norm(model)(clips), model(clips))


def test_unknown_modules_are_left_as_they_are():
    class Spectral(nn.Module):
        def forward(self, grid):
            spectrum = torch.fft.fft(grid)
            return torch.view_as_real(spectrum * spectrum.conj()).square().sum(-1).log1p()

    own = nn.LSTM(2, 2)
    assert optimize(own) is own
    model, clips = model_and_clips("tsm_r18")
    model.stages[1][0].after = Spectral()
    model.stages[2][1].conv1.conv.dilation = model.stages[2][1].conv1.conv.padding = (2, 2)
    assert optimize(model).stages[1][0].after is model.stages[1][0].after
    assert_same_results(model, clips)


def test_the_callers_checkpointing_and_transforms_work_on_the_twin():
    model, clips = model_and_clips("geodeformer_xs")
    fast, calls = optimize(model), []
    model.stem.register_forward_hook(lambda *_: calls.append(1))
    assert_same_results(model, clips, partial(checkpoint, fast, use_reentrant=False))
    assert len(calls) == 3  # once for the plain model, twice under the checkpoint
    torch.testing.assert_close(*(torch.func.grad(lambda x, m=m: m(x).sum())(clips) for m in (fast, model)))


@pytest.mark.parametrize("fast", [False, True])
def test_folding_leaves_no_batch_norm_and_the_same_logits(fast):
    model, clips = model_and_clips("tsm_r18")
    model(clips)  # so that the running statistics are not the initial ones
    folded = fold_batch_norm(optimize(model) if fast else model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
    assert model.training and isinstance(model.stem[0].bn, nn.BatchNorm2d)
    torch.testing.assert_close(folded(clips), model.eval()(clips))


@pytest.mark.sweep
def test_a_compiled_twin_follows_the_mode():
    model, clips = (
        kinema.create_model("mvitv2_xs", 3, frames=2, size=32, drop_path=0.9),
        torch.randn(4, 2, 3, 32, 32),
    )
    compiled = torch.compile(optimize(model), backend="eager", fullgraph=True)
    with torch.no_grad():
        assert not torch.equal(compiled(clips), compiled(clips))
        model.eval()
        torch.testing.assert_close(compiled(clips), model(clips))
