"""Choosing the device: the first of CUDA, MPS and the CPU that is present and fit for use."""

import os
import re
from collections.abc import Callable

import torch

from kinema.errors import UsageError
from kinema.progress import log
from kinema.runtime import self_test


def choose(wanted: str, *, in_group: bool = False) -> torch.device:
    """Under `auto`, passes over an unfit device with a warning. One that is asked for by name is refused.

    `in_group` says that this process is one of several that work together.
    """
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if wanted in present and not present[wanted]():
        raise UsageError(f"device = {wanted!r}: torch finds no such device here")
    for kind, is_present in present.items():
        if wanted not in ("auto", kind) or not is_present():
            continue
        reason = _why_not_cuda() if kind == "cuda" else _why_not_mps(in_group)
        if not reason:
            return _own_gpu() if kind == "cuda" else torch.device(kind)
        if wanted == kind:
            raise UsageError(f"device = {kind!r}: {reason}")
        log.warning(f"using the CPU and not {kind}: {reason}")
    return torch.device("cpu")


def _why_not_cuda() -> str:
    if _usable_gpus():
        return ""
    major, minor = torch.cuda.get_device_capability(0)
    return (
        f"{torch.cuda.get_device_name(0)} is sm_{major}{minor}, and torch {torch.__version__} is built for "
        f"{', '.join(torch.cuda.get_arch_list())}; install a build of torch for this GPU"
    )


def _why_not_mps(in_group: bool) -> str:
    if in_group:
        return "several processes cannot work together on MPS"
    if failure := self_test.failure("mps"):
        return f"with torch {torch.__version__}, a small training step on it {failure}; try a newer torch"
    return ""


def _own_gpu() -> torch.device:
    usable = _usable_gpus()
    if "LOCAL_RANK" not in os.environ:
        current = torch.cuda.current_device()
        return torch.device("cuda", current if current in usable else usable[0])
    if (place := int(os.environ["LOCAL_RANK"])) >= len(usable):
        raise UsageError(f"more processes than this machine's {len(usable)} usable GPUs")
    return torch.device("cuda", usable[place])


def _usable_gpus() -> list[int]:
    return [index for index in range(torch.cuda.device_count()) if _has_kernels_for(index)]


def _has_kernels_for(index: int) -> bool:
    """Compiled code (sm) runs on later GPUs of the same major version, and PTX (compute) on all later."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if not builds:  # ROCm names its architectures in another way
        return True
    gpu = torch.cuda.get_device_capability(index)
    return any(
        (int(major), int(minor)) <= gpu and (kind == "compute" or int(major) == gpu[0])
        for kind, major, minor in builds
    )
