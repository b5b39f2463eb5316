"""`optimize`, which gives a plain model a fast twin that shares all of its state."""

from functools import cache
from typing import Any, TypeVar

from torch import nn

from kinema.acceleration.layers import FAST_LAYERS
from kinema.models.base import VideoModel

Module = TypeVar("Module", bound=nn.Module)
_TORCH_CLASSES = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Linear, nn.GELU)


def optimize(model: Module) -> Module:
    """Returns a twin of `model` that computes the same, up to rounding, in less time and memory.

    The twin has the same Parameter objects, buffers and state-dict keys, and it shares hooks, the training
    mode and `checkpointing` with `model`. Training or moving either one therefore changes both. `model`
    itself stays plain. A module that is added or replaced later is seen only by the one that got it.

    Only Kinema's own layers are sped up. Any other module, such as a LoRA adapter, is used as it is, with
    everything inside it, and a layer that has hooks is still called. If nothing can be sped up, or `model`
    is a twin already, `model` itself is returned.
    """
    return _twin_of(model, {})


def _twin_of(module: Any, made: dict[int, Any]) -> Any:
    if module is None or isinstance(module, _Twin) or not _is_known(type(module)):
        return module
    if id(module) not in made:
        children = {name: _twin_of(child, made) for name, child in module._modules.items()}
        changed = any(children[name] is not child for name, child in module._modules.items())
        made[id(module)] = module
        if changed or _fast_layers(type(module)):
            twin = made[id(module)] = _blank_twin(type(module))
            # torch keeps parameters, buffers and hooks in dictionaries, so both now hold the same ones.
            vars(twin).update(vars(module), _modules=children, _plain=module)
    return made[id(module)]


def _is_known(kind: type) -> bool:
    """Says whether a class is known to keep no state outside what a twin shares."""
    return (
        kind in _TORCH_CLASSES or issubclass(kind, VideoModel) or kind.__module__.startswith("kinema.models.")
    )


def _fast_layers(kind: type) -> list[type]:
    return [fast for fast in FAST_LAYERS if issubclass(kind, fast.__bases__[0])]


def _shared(name: str) -> property:
    return property(
        lambda twin: getattr(twin._plain, name), lambda twin, value: setattr(twin._plain, name, value)
    )


class _Twin:
    """This is mixed into every twin's class. It shares the flags that torch keeps as plain attributes."""

    plain_class: type
    training = _shared("training")
    checkpointing = _shared("checkpointing")
    _is_full_backward_hook = _shared("_is_full_backward_hook")

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets pickle and deepcopy rebuild a twin, whose class they could not find by name."""
        return _blank_twin, (self.plain_class,), vars(self)


@cache
def _twin_class(kind: type) -> type:
    return type(kind.__name__, (_Twin, *_fast_layers(kind), kind), {"plain_class": kind})


def _blank_twin(kind: type) -> Any:
    return object.__new__(_twin_class(kind))
