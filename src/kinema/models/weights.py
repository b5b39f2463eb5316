"""Loading weights, in Kinema's layout or a published one, strictly."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kinema.errors import KinemaError, some
from kinema.files import PathLike
from kinema.models.base import VideoModel, Weights
from kinema.models.checkpoints import read_checkpoint, unwrapped, without_prefixes
from kinema.models.layouts import renamed, same_but_for_ones

_COUNTER = "num_batches_tracked"  # old files lack it, and nothing reads it


class WithoutRandomStart(TorchFunctionMode):
    """This initialises weights with zeros, which is quicker, for a model that is about to be loaded."""

    _DRAWS = (Tensor.normal_, Tensor.uniform_, nn.init.normal_, nn.init.kaiming_uniform_)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in self._DRAWS:
            return nn.init.zeros_(args[0] if args else kwargs["tensor"])
        return function(*args, **kwargs or {})


def load_weights(
    model: VideoModel,
    source: Mapping[str, Any] | PathLike,
    *,
    head: bool = True,
    origin: str = "the state dict",
) -> None:
    """Fills `model` from a state dict, a checkpoint file or a run folder.

    Every tensor must fit, except that a deformer of which the source has nothing stays fresh, and that
    position tables are resized to the model's clip. With `head=False` the classifier is left as it is.
    `origin` is what errors call a state dict.
    """
    if isinstance(source, Mapping):
        stored = unwrapped(source, origin)
    else:
        path = Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)
        origin, stored = str(path), read_checkpoint(path)

    layout, names = _best_layout(model, stored)
    weights = {ours: stored[theirs] for ours, theirs in names.items() if theirs in stored}
    fresh = [f"deformers.{stage}." for stage in model.deformers]
    spared = tuple(part for part in fresh if not any(name.startswith(part) for name in weights))
    if not head:
        spared += (f"{model.head_name}.",)
    missing = [
        theirs
        for ours, theirs in names.items()
        if ours not in weights and not ours.startswith(spared) and not ours.endswith(_COUNTER)
    ]
    surplus = sorted(stored.keys() - names.values() - set(model.ignored_keys))
    problems = [
        f"{kind} {some(found)}" for kind, found in [("missing", missing), ("surplus", surplus)] if found
    ]
    if problems:
        raise KinemaError(f"{origin} does not fit this model in {layout} layout: {'; '.join(problems)}")
    copy_weights(
        model,
        {name: tensor for name, tensor in weights.items() if not name.startswith(spared)},
        origin,
        names,
    )


def copy_weights(
    model: VideoModel, weights: Weights, origin: str, names: Mapping[str, str] | None = None
) -> None:
    """Copies some of the model's tensors in, or none at all if a shape is wrong."""
    ours, weights = model.state_dict(), model.resize_position_weights(weights)
    wrong = [
        f"{(names or {}).get(name, name)} is {tuple(tensor.shape)}, not {tuple(ours[name].shape)}"
        for name, tensor in weights.items()
        if not same_but_for_ones(tensor.shape, ours[name].shape)
    ]
    if wrong:
        raise KinemaError(f"{origin} does not fit this model: {some(wrong, 3)}")
    model.load_state_dict(
        {name: tensor.reshape(ours[name].shape) for name, tensor in weights.items()}, strict=False
    )


def stored_keys(model: VideoModel, stored: Weights) -> dict[str, str]:
    """Returns the key that each of the model's tensors has in `stored`."""
    return _best_layout(model, stored)[1]


def classes_in(model: VideoModel, stored: Weights) -> int | None:
    """Returns how many classes the classifier in `stored` has."""
    head = stored.get(stored_keys(model, stored).get(f"{model.head_name}.weight", ""))
    return None if head is None else len(head)


def _best_layout(model: VideoModel, stored: Weights) -> tuple[str, dict[str, str]]:
    """Returns the layout that has most keys in common with `stored`, and its key for each of ours."""
    ours = list(model.state_dict())
    layouts = {"Kinema's": dict(zip(ours, without_prefixes(ours), strict=True))}
    if not stored.keys() <= set(ours):
        layouts |= {
            title: {name: renamed(name, key_map) for name in ours} for title, key_map in model.layouts.items()
        }
    return max(layouts.items(), key=lambda layout: sum(name in stored for name in layout[1].values()))
