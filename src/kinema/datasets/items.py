"""The user's own map-style `Dataset` of (clip, label) items, as a list of samples."""

import hashlib
from typing import Any

import numpy as np

from kinema.config.data import DataSettings
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import UsageError
from kinema.progress import track


def holds_clips(data: Any) -> bool:
    """Tells whether `data` is indexed by number and holds decoded clips, and not their paths."""
    if hasattr(data, "columns") or isinstance(data, dict) or not (hasattr(data, "__getitem__") and len(data)):
        return False
    first = data[0]
    return isinstance(first, tuple | list) and bool(first) and hasattr(first[0], "shape")


def clip_dataset_behind(data: Any) -> tuple[Any, list[int] | None]:
    """Returns the `ClipDataset` that `data` is, or is a `Subset` of, and the numbers of its clips."""
    numbers = None
    while hasattr(data, "indices") and hasattr(data, "dataset"):
        data, numbers = data.dataset, [data.indices[n] for n in numbers or range(len(data.indices))]
    return (data, numbers) if callable(getattr(data, "listing", None)) else (None, None)


def item_clip(data: Any, number: int) -> np.ndarray:
    """Returns an item's clip as (T, H, W, 3)."""
    return _as_clip(data[number][0], number)


def read_items(data: Any, settings: DataSettings) -> Dataset:
    """Reads every item once, for its label, its shape and a digest of its content."""
    names = [str(name) for name in getattr(getattr(data, "dataset", data), "classes", ())]
    dataset = Dataset("the Dataset", [], names, items=data)
    # Where the Dataset augments at random, an item is known by its number alone.
    is_steady = np.array_equal(item_clip(data, 0), item_clip(data, 0))
    for number in track(range(len(data)), "Reading the Dataset", len(data)):
        item = data[number]
        if len(item) < 2:
            raise UsageError(f"item {number} of the Dataset is not a pair of a clip and its label")
        clip = _as_clip(item[0], number)
        content = clip.tobytes() if is_steady else f"{type(data).__name__} {len(data)} {number}".encode()
        dataset.samples.append(
            Sample(f"item {number}", _labels(item[1], names, number, settings.multi_label))
        )
        dataset.item_shapes[f"item {number}"] = hashlib.sha1(content).hexdigest()[:16], clip.shape
    return dataset


def _as_clip(clip: Any, number: int) -> np.ndarray:
    array = np.asarray(clip.detach().cpu() if hasattr(clip, "detach") else clip)
    is_pixels = array.dtype == np.uint8 or array.dtype.kind == "f"
    if array.ndim != 4 or 3 not in (array.shape[1], array.shape[3]) or not is_pixels:
        raise UsageError(
            f"item {number} of the Dataset: a clip must have shape (T, 3, H, W) and be normalised floats or "
            f"uint8 RGB, not {array.dtype} {array.shape}"
        )
    return array.transpose(0, 2, 3, 1) if array.shape[1] == 3 else array


def _labels(label: Any, names: list[str], number: int, multi_label: bool) -> tuple[str, ...]:
    """A label is a name, a class number, or a row with 1 at each of the clip's classes."""
    value = np.asarray(label)
    if value.dtype.kind in "US":
        return tuple(map(str, value.ravel()))
    numbers = np.flatnonzero(value) if value.size > 1 or (multi_label and value.ndim) else value.ravel()
    if any(one != int(one) or one < 0 or (names and one >= len(names)) for one in numbers):
        raise UsageError(f"item {number} of the Dataset: the label {label!r} is no class number or name")
    return tuple(names[int(one)] if names else str(int(one)) for one in numbers)
