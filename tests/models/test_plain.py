"""Models are ordinary modules: PyTorch's and PEFT's tools work on every one of them."""

import copy

import peft
import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.utils.checkpoint import checkpoint

import kinema
from kinema.models import BUILT_IN

QUICK = "tsm_r18", "geodeformer_xs"
CASES = {name: {} for name in BUILT_IN} | {"mvitv2_xs": {"deformer": {"after": 1, "convolution": "dense"}}}
LAYERS = nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear


@pytest.fixture(params=[n if n in QUICK else pytest.param(n, marks=pytest.mark.sweep) for n in CASES])
def model_and_clips(request, tiny_encoders):
    name = request.param
    model = kinema.create_model(name, 3, frames=2, size=32, dropout=0, drop_path=0, **CASES[name]).eval()
    return model, torch.randn(2, 10 if name == "tdn_r50" else 2, 3, 32, 32)


def assert_near(found, expected):
    assert (found - expected).abs().max() <= 1e-3 * expected.abs().max()


@pytest.mark.parametrize("training", [True, False])
def test_hooks_fire_on_every_convolution_and_linear_layer(model_and_clips, training):
    model, clips = model_and_clips
    layers, called = {layer for layer in model.modules() if isinstance(layer, LAYERS)}, set()
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: called.add(layer))
    model.train(training)(clips)
    assert called == layers


def test_what_a_hook_sees_is_not_changed_afterwards(model_and_clips):
    model, clips = model_and_clips
    outputs = []
    for layer in model.modules():
        if isinstance(layer, LAYERS | nn.BatchNorm2d):
            layer.register_forward_hook(lambda _, __, output: outputs.append((output, output.clone())))
    model(clips)
    assert all(torch.equal(*pair) for pair in outputs)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_torch_func_gives_each_clips_gradients(model_and_clips):
    model, clips = model_and_clips
    name, weight = next((key, p) for key, p in model.named_parameters() if p.ndim > 3)

    def loss(tensor, clip):
        return functional_call(model, {name: tensor}, clip[None]).square().sum()

    gradients = vmap(grad(loss), (None, 0))(weight.detach(), clips)
    assert_near(gradients[1], torch.autograd.grad(loss(weight, clips[1]), weight)[0])


def test_a_deep_copy_under_a_checkpoint_has_the_same_gradients(model_and_clips):
    model, clips = model_and_clips
    other = copy.deepcopy(model.train())
    checkpoint(other, clips, use_reentrant=False).square().sum().backward()
    assert all(parameter.grad is None for parameter in model.parameters())
    model(clips).square().sum().backward()
    torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (other, model)))


def test_lora_changes_the_logits_as_its_merged_weights_do(model_and_clips):
    model, clips = model_and_clips
    before = model(clips)
    layers = {key: layer for key, layer in model.named_modules() if isinstance(layer, LAYERS)}
    targets = [key for key, layer in layers.items() if getattr(layer, "groups", 1) == 1]
    config = peft.LoraConfig(r=2, lora_alpha=0.1, target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(model, config).eval()
    logits = adapted(clips)
    logits.sum().backward()
    assert all(p.grad is not None for p in adapted.parameters() if p.requires_grad)
    assert not torch.allclose(logits, before, rtol=1e-2)
    assert_near(adapted.merge_and_unload()(clips), logits)


@pytest.mark.sweep
def test_it_compiles_to_one_graph(model_and_clips):
    model, clips = model_and_clips
    torch.compiler.reset()
    assert_near(torch.compile(model, backend="eager", fullgraph=True)(clips), model(clips))
