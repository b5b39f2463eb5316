"""Checking a device by taking one small training step on it and on the CPU.

Some releases of torch give wrong gradients for channels-last tensors on Apple's MPS, or abort the process
(https://github.com/pytorch/pytorch/issues/175189). The step therefore runs in a process of its own, and
its outcome is cached for each version of torch and of the operating system.
"""

import copy
import hashlib
import inspect
import platform
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor, nn

from kinema import machine
from kinema.errors import KinemaError, first_line
from kinema.files import cache_folder, write_text

_TOLERANCE = 1e-2  # of a tensor's norm; rounding stays far below it and the known faults far above
_TIMEOUT_SECONDS = 120
_PROGRAM = "import sys; from kinema.runtime.self_test import compare; print(compare(sys.argv[1]))"


@cache
def failure(device: str) -> str:
    """Says what goes wrong with the step on this device, or returns an empty string if nothing does."""
    versions = torch.__version__, platform.platform(), inspect.getsource(sys.modules[__name__])
    name = f"{device}-{hashlib.sha256(repr(versions).encode()).hexdigest()[:16]}"
    entry = cache_folder("devices") / name
    with suppress(OSError):
        return entry.read_text(encoding="utf-8")
    command = [sys.executable, "-P", "-c", _PROGRAM, device]
    try:
        done = subprocess.run(
            command, env=machine.child_environment(), capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "does not finish"
    outcome = "crashes" if done.returncode else done.stdout.decode(errors="replace").strip()
    if done.returncode in (0, -signal.SIGABRT):  # any other end may be the machine's doing, and may pass
        with suppress(OSError, KinemaError):
            write_text(entry, outcome)
    return outcome


def compare(device: str) -> str:
    """Takes the step in this process, whose random stream it changes, and answers as `failure` does."""
    torch.manual_seed(0)
    for network, shape in _networks():
        clips = torch.randn(shape)
        expected = _step(copy.deepcopy(network), clips)
        try:
            found = _step(network.to(device), clips.to(device))
        except RuntimeError as error:
            if "out of memory" in str(error):
                raise
            return f"fails ({first_line(error)})"
        for ours, theirs in zip(expected, found, strict=True):
            if not (ours - theirs).norm() <= _TOLERANCE * ours.norm():
                return "gives other results than on the CPU"
    return ""


def _networks() -> list[tuple[nn.Module, tuple[int, ...]]]:
    """Builds the kinds of layer that the models use, each network with its channels-last input shape."""
    images = nn.Sequential(
        nn.BatchNorm2d(8),
        nn.Conv2d(8, 16, 3, padding=1, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(16, 16, 3, padding=1, groups=16),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(2),
    )
    clips = nn.Sequential(
        nn.Conv3d(8, 16, 3, (1, 2, 2), 1, bias=False),
        nn.BatchNorm3d(16),
        nn.GELU(),
        nn.Conv3d(16, 16, 3, padding=1, groups=16),
    )
    return [
        (images.to(memory_format=torch.channels_last), (5, 16, 16, 8)),
        (clips.to(memory_format=torch.channels_last_3d), (3, 4, 8, 8, 8)),
    ]


def _step(network: nn.Module, clips: Tensor) -> list[Tensor]:
    """Returns the output and every gradient."""
    clips = clips.clone().requires_grad_()
    output = network(clips[1:].movedim(-1, 1))  # a slice, since an offset into the storage has its own faults
    gradients = torch.autograd.grad(output.sin().sum(), [clips, *network.parameters()])
    return [tensor.detach().cpu() for tensor in (output, *gradients)]
