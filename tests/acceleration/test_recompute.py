"""Results that are made again for the backward pass change the memory used, and nothing else."""

import gc
from contextlib import nullcontext

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

import kinema
from kinema.acceleration import optimize

FAMILIES = ["tsm_r18", "tanet_r50", "tea_r50", "tdn_r50", "slowonly_r50", "uniformer_s", "geodeformer_xs"]


def model_and_clips(name):
    model = optimize(kinema.create_model(name, 5, frames=2, size=64))
    return model, torch.randn(2, 10 if name == "tdn_r50" else 2, 3, 64, 64)


def gradients(model, clips, mixed, passes=1):
    torch.manual_seed(0)
    model.zero_grad()
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        loss = model(clips).square().sum()
    for _ in range(passes):
        loss.backward(retain_graph=True)
    return {name: p.grad / passes for name, p in model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("mixed", [False, pytest.param(True, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", FAMILIES)
def test_gradients_are_those_of_keeping_everything(name, mixed, monkeypatch):
    model, clips = model_and_clips(name)
    ours = gradients(model, clips, mixed, passes=2)
    monkeypatch.setattr("kinema.acceleration.layers.recomputing", nullcontext)
    torch.testing.assert_close(ours, gradients(model, clips, mixed), atol=0, rtol=0)


def test_cheap_results_are_let_go_at_once_and_the_rest_with_the_graph():
    model, clips = model_and_clips("tsm_r18")
    block, storages = model.stages[1][0], {}
    for name in ("before", "conv1", "conv2"):
        getattr(block, name).register_forward_hook(
            lambda _, __, grid, name=name: storages.update({name: StorageWeakRef(grid.untyped_storage())})
        )
    gc.disable()  # it must not take a collection
    try:
        logits = model(clips)
        assert [name for name, storage in storages.items() if not storage.expired()] == ["conv2"]
        del logits
        assert storages["conv2"].expired()
    finally:
        gc.enable()


def test_weights_changed_before_the_backward_pass_are_noticed():
    model, clips = model_and_clips("tsm_r18")
    loss = model(clips).sum()
    with torch.no_grad():
        model.blocks[1][0].conv1.conv.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified in place"):
        loss.backward()
