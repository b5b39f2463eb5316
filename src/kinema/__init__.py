"""Teach a model to recognise actions in video.

The public names load on first use, so that `kinema --help` imports no torch. Their types are in the stub
beside this file, which `tools/write_stub.py` makes from the table below.
"""

from importlib import import_module
from typing import Any

from kinema.errors import needing_full_package

__version__ = "0.2.0"

_HOMES = {
    "ClipDataset": "workflows.clip_dataset",
    "Comparison": "report.results",
    "DataReport": "report.results",
    "Deformer": "models.deformer",
    "EventMetrics": "report.results",
    "GhostMotion": "augment.ghost",
    "KinemaError": "errors",
    "Metrics": "report.results",
    "Recognizer": "workflows.recognizer",
    "TensorBoard": "report.callbacks",
    "Video": "video",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "create_model": "models",
    "evaluate": "workflows.evaluate",
    "evaluate_timeline": "workflows.events",
    "explain": "workflows.explain",
    "export": "workflows.export",
    "fit": "workflows.fit",
    "ghost_motion": "augment.ghost",
    "import_checkpoint": "workflows.importing",
    "load": "workflows.recognizer",
    "load_weights": "models.weights",
    "optimize": "acceleration",
    "prepare": "workflows.prepare",
    "push": "workflows.sharing",
    "register_model": "models",
    "smoothed_cross_entropy": "training.loss",
    "train": "workflows.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kinema' has no attribute {name!r}")
    with needing_full_package(f"kinema.{name}"):
        globals()[name] = getattr(import_module(f"kinema.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
