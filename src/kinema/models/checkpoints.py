"""Reading other people's checkpoint files without running anything that they name."""

import pickle
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kinema.errors import KinemaError, first_line
from kinema.runs.tensors import read_tensors

_WRAPPERS = ("state_dict", "model_state", "model", "model_state_dict")
_PREFIXES = ("module.", "_orig_mod.")
# What training programs store beside the weights: scores, arguments, configs, logs.
_METADATA = (
    "argparse.Namespace", "builtins.getattr", "builtins.dict", "builtins.list", "builtins.int",
    "builtins.float",
    "collections.defaultdict", "easydict.EasyDict", "fvcore.common.config.CfgNode", "yacs.config.CfgNode",
    "mmcv.utils.config.Config", "mmcv.utils.config.ConfigDict", "mmengine.config.config.Config",
    "mmengine.config.config.ConfigDict", "mmengine.logging.history_buffer.HistoryBuffer",
    "numpy.dtype", "numpy.ndarray", "numpy.core.multiarray._reconstruct", "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct", "numpy._core.multiarray.scalar",
    "torch.torch_version.TorchVersion", "types.SimpleNamespace", "addict.addict.Dict",
    "detectron2.config.config.CfgNode", "datetime.date", "datetime.datetime", "datetime.timedelta",
    "pathlib.PosixPath", "pathlib.WindowsPath", "pathlib._local.PosixPath", "pathlib._local.WindowsPath",
)  # fmt: skip


def _inert_stand_ins() -> list[tuple[type, str]]:
    """Returns a class for each name in `_METADATA` that takes any arguments and state, and does nothing."""
    methods = {"__init__": lambda self, *args, **kwargs: None, "__setstate__": lambda self, state: None}
    stand_ins = []
    for name in _METADATA:
        # An OrderedDict is the one type that torch gives both items and attributes, as these configs have.
        container: dict[str, Any] = (
            {"__new__": lambda cls, *args: OrderedDict()} if name.lower().endswith(("dict", "node")) else {}
        )
        stand_ins.append((type("Metadata", (), methods | container), name))
    return stand_ins


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise KinemaError(f"{path}: no such file")
    try:
        if path.suffix == ".safetensors":
            return unwrapped(read_tensors(path)[0], path)  # which checks a file of Kinema's own
        with torch.serialization.safe_globals(list(_inert_stand_ins())), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return unwrapped(torch.load(path, map_location="cpu", weights_only=True), path)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        ValueError,
        LookupError,
    ) as error:
        raise KinemaError(f"{path}: {_why_not(path, error)}") from None


def _why_not(path: Path, error: Exception) -> str:
    if path.suffix == ".pkl":
        return (
            "refused: a plain pickle, such as Caffe2's, can run any code when it is opened; "
            "use a PyTorch (.pth, .pyth) or safetensors file of these weights"
        )
    if "GLOBAL " in str(error):
        name = str(error).partition("GLOBAL ")[2].split()[0]
        return f"refused: opening it would unpickle {name}, which can run any code; save its state dict alone"
    return f"not a PyTorch or safetensors checkpoint, or a damaged one ({first_line(error)[:60]})"


def unwrapped(stored: Any, source: object) -> dict[str, Tensor]:
    """Returns the state dict from inside whatever a training program has wrapped round it."""
    if isinstance(stored, Mapping):
        stored = next((stored[key] for key in _WRAPPERS if isinstance(stored.get(key), Mapping)), stored)
    if not isinstance(stored, Mapping) or not any(isinstance(value, Tensor) for value in stored.values()):
        raise KinemaError(f"{source}: holds no state dict, bare or under {', '.join(_WRAPPERS)}")
    tensors = {str(name): value for name, value in stored.items() if isinstance(value, Tensor)}
    return dict(zip(without_prefixes(list(tensors)), tensors.values(), strict=True))


def without_prefixes(keys: list[str]) -> list[str]:
    """Removes the prefix that DataParallel or torch.compile puts before all of a state dict's keys."""
    for prefix in _PREFIXES * 2:
        if all(key.startswith(prefix) for key in keys):
            keys = [key.removeprefix(prefix) for key in keys]
    return keys
