"""Teach a model to recognise actions in video.

The public names load on first use, so that `kinema --help` imports no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from kinema.augment.ghost import GhostMotion as GhostMotion
    from kinema.augment.ghost import ghost_motion as ghost_motion
    from kinema.errors import KinemaError as KinemaError
    from kinema.models import create_model as create_model
    from kinema.models.deformer import Deformer as Deformer
    from kinema.models.weights import load_weights as load_weights
    from kinema.training.loss import smoothed_cross_entropy as smoothed_cross_entropy
    from kinema.video import Video as Video
    from kinema.workflows.check import check as check
    from kinema.workflows.compare import compare as compare
    from kinema.workflows.events import evaluate_timeline as evaluate_timeline
    from kinema.workflows.explain import explain as explain
    from kinema.workflows.export import export as export
    from kinema.workflows.importing import import_checkpoint as import_checkpoint
    from kinema.workflows.prepare import prepare as prepare
    from kinema.workflows.recognizer import Recognizer as Recognizer
    from kinema.workflows.recognizer import load as load
    from kinema.workflows.train import train as train

_HOMES = {
    "Deformer": "models.deformer",
    "GhostMotion": "augment.ghost",
    "KinemaError": "errors",
    "Recognizer": "workflows.recognizer",
    "Video": "video",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "create_model": "models",
    "evaluate_timeline": "workflows.events",
    "explain": "workflows.explain",
    "export": "workflows.export",
    "ghost_motion": "augment.ghost",
    "import_checkpoint": "workflows.importing",
    "load": "workflows.recognizer",
    "load_weights": "models.weights",
    "prepare": "workflows.prepare",
    "smoothed_cross_entropy": "training.loss",
    "train": "workflows.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kinema' has no attribute {name!r}")
    return getattr(import_module(f"kinema.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
