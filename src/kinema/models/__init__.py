"""The registry of models. To add a family, write its file and list its `SPECS` in `BUILT_IN`."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from torch import nn

from kinema.config.clip import HUB_PREFIX, ClipSettings
from kinema.config.keywords import takes_settings
from kinema.config.model import BACKBONE_MODEL, ModelSettings
from kinema.config.settings import Settings
from kinema.errors import KinemaError, UsageError, unknown
from kinema.models import hub, mvit, slowonly, tanet, tdn, tea, tsm, tsn, uniformer, vjepa, xclip
from kinema.models.base import StagedModel, VideoModel
from kinema.models.custom import Builder, as_video_model, custom_spec
from kinema.models.spec import ModelSpec
from kinema.models.weights import copy_weights
from kinema.runtime import randomness

BUILT_IN = {
    spec.name: spec
    for family in (tsn, tsm, tanet, tea, tdn, slowonly, uniformer, mvit, xclip, vjepa)
    for spec in family.SPECS
}
_registry = dict(BUILT_IN)


def register_model(name: str, builder: Builder | None = None, **defaults: Any) -> Any:
    """Makes a model of your own available by name in this process. It also works as a decorator.

    `builder(num_classes)` returns a module from normalised clips (B, T, 3, H, W) to logits. It is also
    given those of frames, size, head, dropout and drop_path that it has parameters for. `defaults` are
    the settings that the model has unless others are given, such as `size=112` or `mean=(0.5, 0.5, 0.5)`.
    Registering a name again replaces the earlier model, but a built-in one cannot be replaced.
    """
    if not isinstance(name, str) or not name:
        raise UsageError('register_model takes a name first, as in register_model("my_net", MyNet)')
    if name in BUILT_IN:
        raise UsageError(f"{name} is a built-in model; choose another name")
    if builder is None:
        return partial(register_model, name, **defaults)
    if isinstance(builder, nn.Module) or not callable(builder):
        raise UsageError(f"{name}: give a class or function that builds the module for a number of classes")
    Settings.parse(defaults)  # so that a bad default is refused here
    _registry[name] = custom_spec(name, builder, Settings.dotted(defaults))
    return builder


def model_specs() -> list[ModelSpec]:
    """Returns the built-in models' specs, and then the registered ones."""
    return list(_registry.values())


def registered_specs() -> list[ModelSpec]:
    """Returns the user's own specs, which a process that Kinema starts needs too."""
    return [spec for name, spec in _registry.items() if name not in BUILT_IN]


def add_specs(specs: Iterable[ModelSpec]) -> None:
    _registry.update((spec.name, spec) for spec in specs)


def spec_of(name: str) -> ModelSpec:
    """Returns the spec for a name that a user has typed, which may be `hf:OWNER/NAME` or a folder."""
    if name not in _registry and hub.is_published(name):
        return hub.published_spec(name, hub.read_architecture(name))
    if name not in _registry:
        raise unknown("model", name, _registry)
    return _registry[name]


def stored_spec(name: str, architecture: str | None = None) -> ModelSpec:
    """Returns the spec for a name that a run has stored. Only the user's code can supply a missing one."""
    if architecture:
        return hub.published_spec(name, architecture)
    if name.startswith(HUB_PREFIX) or os.path.isfile(os.path.join(name, "config.json")):
        return spec_of(name)
    if name not in _registry:
        raise KinemaError(
            f"this run's model, {name!r}, is not built in, and a run holds no code; in Python, "
            f"call kinema.register_model({name!r}, builder) first, or give kinema.load the module as module="
        )
    return _registry[name]


def module_spec(module: nn.Module) -> ModelSpec:
    """Returns the spec that built a module, or else one that is named after its class."""
    settings = module.settings if isinstance(module, VideoModel) else None
    if settings and (settings.architecture or settings.model in _registry):
        return stored_spec(settings.model, settings.architecture)
    return custom_spec(type(module).__name__, lambda num_classes: module, {})


@takes_settings(ModelSettings, without=("model",))
def create_model(
    name: str, num_classes: int = 400, *, pretrained: bool = False, seed: int | None = None, **options: Any
) -> VideoModel:
    """Builds a model with its published defaults.

    With `pretrained` it gets its pretrained weights. The classifier is new, except that MViTv2 and
    GeoDeformer with 400 classes keep Kinetics-400's. New weights are drawn from `seed`, or else from the
    state of torch's random stream, which is not advanced.
    """
    spec = spec_of(name)
    settings = spec.settings(spec.published_settings() | ModelSettings.dotted(options))
    with randomness.reserved():
        if seed is not None:
            randomness.seed(seed)
        model = build(settings, num_classes)
        if pretrained:
            load_pretrained(model, spec, head=True)
    return model


def build(settings: ClipSettings, classes: int, module: nn.Module | None = None) -> VideoModel:
    """Builds the model that `settings` name, with random weights, or adopts the user's `module` instead."""
    if module is not None:
        return as_video_model(module, classes)
    spec = stored_spec(settings.model, settings.architecture)
    check_options(spec, settings)
    model = spec.builder(settings, classes)
    if spec.has_stages and isinstance(model, StagedModel):
        model.add_deformers(settings.deformer)
    model.settings = ClipSettings.part_of(settings)
    return model


def check_options(spec: ModelSpec, settings: ModelSettings) -> None:
    """Refuses a model setting that this model would ignore."""
    if settings.backbone and "backbone" not in spec.options:
        raise UsageError(f"backbone goes under TSN (--model {BACKBONE_MODEL}), not under {spec.name}")
    if settings.deformer.after and not spec.has_stages:
        raise UsageError(f"deformer.after: {spec.name} has no stages for a deformer to follow")
    for option in sorted({"head", "dropout", "drop_path"} - spec.options):
        if getattr(settings, option) != ModelSettings.model_fields[option].default:
            raise UsageError(f"{option}: {spec.name} does not take this setting")


def load_pretrained(model: VideoModel, spec: ModelSpec, *, head: bool = False) -> None:
    """Gives the model its pretrained weights. With `head`, it takes their classifier too if that fits."""
    if spec.pretrained is None:
        raise KinemaError(f"{spec.name} has no pretrained weights")
    weights = model.pretrained_weights(spec.pretrained.source)
    weights = {key: tensor for key, tensor in weights.items() if head or not model.is_head(key)}
    if lacking := [key for key in model.state_dict() if key not in weights and model.is_pretrained(key)]:
        raise KinemaError(
            f"{spec.name}: its pretrained weights lack {lacking[0]}, so their file is the wrong one"
        )
    copy_weights(model, weights, "the pretrained checkpoint")
