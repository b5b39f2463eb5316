"""One training step: faults of placement, compilation and loss scaling that show without a GPU."""

import json
import os
import signal
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kinema.config.resolved import InitSettings, StepSettings
from kinema.models import BUILT_IN
from kinema.runtime import Runtime
from kinema.training.batches import Batch
from kinema.training.start import starting_model
from kinema.training.step import TrainStep
from kinema.workflows.configure import run_settings
from support import TINY, refused, run

sweep = partial(pytest.param, marks=pytest.mark.sweep)


class MetaRuntime(Runtime):
    """The meta device stands in for a GPU. It has no autocast and no generator."""

    def autocast(self):
        return nullcontext()

    def seed(self, seed):
        pass

    def to_device(self, tensor):
        return tensor.to(self.device, non_blocking=True)


class OneDevice(TorchDispatchMode):
    """Rejects what CUDA rejects, tensors of two devices in one operation, and copies that would block."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        assert len(devices) < 2, f"{operation} mixes devices"
        if operation is torch.ops.aten._to_copy.default and kwargs.get("device") not in (
            None,
            args[0].device,
        ):
            assert kwargs.get("non_blocking"), "a copy between devices waits"
        return operation(*args, **kwargs)


class NoTensorsFromLists(TorchFunctionMode):
    """Making a device's tensor from Python's numbers is a blocking copy that no dispatch mode sees."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function in (torch.Tensor.new_tensor, torch.tensor):
            assert result.is_cpu, f"{function.__name__} waits for the device"
        return result


def step_and_batch(runtime, **given):
    small = {"init": "none", "frames": 2, "size": 32, "batch_size": 2, "epochs": 1, "compile": "off"}
    settings = run_settings(small | given)
    step = TrainStep(
        starting_model(InitSettings.of(settings), ["a", "b"]), StepSettings.of(settings), runtime
    )
    clips = torch.randint(256, (2, 2 * settings.segment, 3, 32, 32), dtype=torch.uint8)
    tensors = (tensor.to(runtime.device) for tensor in (clips, torch.eye(2), torch.ones(2)))
    return step, Batch(*tensors, slice(0, 2), {})


def on_cpu(precision="fp32"):
    return Runtime(torch.device("cpu"), precision, threads=1, workers=0)


@pytest.mark.parametrize(
    "given",
    [
        {"model": "geodeformer_xs", "multi_label": True, "augment.cutmix": 1},
        {"model": "tsm_r18", "ghost.variant": "manifold", "deformer.after": 1, "augment.mixup": 1},
        *(sweep({"model": name}) for name in BUILT_IN),
    ],
    ids=str,
)
def test_a_step_stays_on_its_device_and_never_waits_for_it(given):
    runtime = MetaRuntime(torch.device("meta"), "fp32", threads=1, workers=0)
    step, batch = step_and_batch(runtime, **given, ghost_probability=1)
    stepped = []
    step.optimiser.step = lambda: stepped.extend(
        p.grad for p in step.model.parameters() if p.grad is not None
    )
    with OneDevice(), NoTensorsFromLists():  # reading a value raises on the meta device by itself
        sums = step(batch, 0, 0.1)
    assert {tensor.device.type for tensor in (sums, *stepped)} == {"meta"}
    assert len(stepped) > 50


@pytest.mark.sweep
@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("name", ["tsm_r18", "geodeformer_xs"])
def test_a_compiled_step_is_the_eager_one(name, checkpointing, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager", fullgraph=True))
    torch.compiler.reset()
    results = []
    for compiled in ("off", "on"):
        torch.manual_seed(0)
        options = {"optimizer": "sgd", "dropout": 0, "checkpointing": checkpointing, "compile": compiled}
        step, batch = step_and_batch(on_cpu(), model=name, **options)
        results.append((step(batch, 0, 0.01), step.model.state_dict()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


def test_sgd_has_no_momentum_after_a_first_step_that_overflowed(monkeypatch):
    monkeypatch.setattr(
        torch, "empty_like", partial(torch.full_like, fill_value=7)
    )  # as unused memory may be
    step, batch = step_and_batch(on_cpu("fp16"), model="mvitv2_xs", optimizer="sgd")
    before = step.model.head.weight.clone()
    step.model.head.weight.register_hook(lambda gradient: gradient + torch.inf)
    step(batch, 0, 0.1)
    momenta = [tensor for name, tensor in step.tensors().items() if name.endswith("momentum_buffer")]
    assert torch.equal(step.model.head.weight, before)
    assert momenta and not any(tensor.any() for tensor in momenta)


def test_a_run_resumes_with_less_memory_and_in_another_precision(clips, tmp_path, monkeypatch):
    flags, call, seen = [clips, "--out", tmp_path, *TINY, "--epochs", 1], TrainStep.__call__, []
    flags += [
        "--model",
        "tsm_r18",
        "--init",
        "none",
        "--frames",
        2,
        "--freeze",
        4,
        "--views",
        "1x1",
    ]  # a CPU's fp16 is slow

    def interrupted(step, batch, number, rate):
        seen.append((step.settings.accumulate, step.model.checkpointing, step.runtime.precision))
        if number == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return call(step, batch, number, rate)

    monkeypatch.setattr(TrainStep, "__call__", interrupted)
    assert "saved at step 3" in refused("train", *flags)
    assert "lr was" in refused("train", *flags, "--resume", "--lr", 0.5)
    changes = [
        "--accumulate",
        2,
        "--checkpointing",
        "--precision",
        "fp16",
        "--threads",
        2,
        "--compile",
        "off",
    ]
    assert run("train", *flags, "--resume", *changes, "--json").json["resumed_from_step"] == 3
    assert seen == [(1, False, "fp32")] * 3 + [(2, True, "fp16")] * 2
    assert json.loads((tmp_path / "metrics.jsonl").read_text())["step"] == 5
