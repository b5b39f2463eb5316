"""Finding, from the footage alone, the clips that share a scene.

Cross-validation over such clips flatters every model that reads the scene, so they are held out together.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

SAME_SCENE = 0.35
"""The mean Hellinger distance between the colours of two sets of clips up to which they are one scene."""
_BINS = (0.0, 1.0, 6), (-0.3, 0.3, 9), (-0.3, 0.3, 9)  # of brightness, red less green, and blue less yellow
_LARGEST_GROUP = 1 / 3  # of any class; with more held out at once, the rest could not teach it
_MOST_CLUSTERED = 3000
_FEW_SCENES, _TELLING = 2, 0.2


def scene_colours(clip: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Describes the still part of a clip (T, 3, H, W) by the square roots of its histogram of colours."""
    step = max(1, clip.shape[-1] // 48)
    red, green, blue = np.median(clip[:: max(1, len(clip) // 8), :, ::step, ::step], 0).reshape(3, -1) / 255
    axes = (red + green + blue) / 3, red - green, blue - (red + green) / 2
    first, second, third = (
        np.maximum(0, 1 - np.abs(np.interp(axis, (low, high), (0, count - 1))[:, None] - np.arange(count)))
        for axis, (low, high, count) in zip(axes, _BINS, strict=True)
    )
    histogram = (first[:, :, None] * second[:, None]).reshape(len(red), -1).T @ third / len(red)
    return np.sqrt(histogram.ravel() / 2).astype(np.float32)


def by_scene(sets: Sequence[list[int]], colours: np.ndarray, labels: NDArray[np.bool_]) -> list[list[int]]:
    """Joins sets of clips that show the same scene, as long as no set gets too much of any class."""
    limits = np.maximum(1, _LARGEST_GROUP * labels.sum(0))
    return _clusters(sets, colours, labels, limits)


def scene_goes_with_class(colours: np.ndarray, labels: NDArray[np.bool_]) -> bool:
    """Tells whether most classes were filmed in about one scene each, and not all in the same one.

    No held-out score can then tell a model that knows the actions from one that knows the places.
    """
    present = labels[:, labels.sum(0) >= 4]
    if present.shape[1] < 2:
        return False
    scenes = _clusters([[number] for number in range(len(labels))], colours, labels, np.inf)
    shares = np.array([present[members].sum(0) for members in scenes]) / present.sum(0)
    scenes_a_class = 1 / np.square(shares).sum(0)
    # The total variation between each class's scenes and those of the classes on average.
    apart = np.abs(shares - shares.mean(1, keepdims=True)).sum(0) / 2
    chance = np.sqrt(scenes_a_class - 1) / np.sqrt(present.sum(0))
    return bool(np.mean((scenes_a_class < _FEW_SCENES) & (apart > _TELLING + chance)) >= 0.5)


def _clusters(
    sets: Sequence[list[int]], colours: np.ndarray, labels: NDArray[np.bool_], limits: np.ndarray | float
) -> list[list[int]]:
    from scipy.cluster.hierarchy import linkage

    means = np.array([colours[members].mean(0, dtype=np.float32) for members in sets])
    joined: list[list[int]] = []
    for block in _blocks(means, np.arange(len(sets))):
        growing = {place: sets[number] for place, number in enumerate(block)}
        merges = linkage(means[block], "average") if len(block) > 1 else []
        for place, (one, other, distance, _) in enumerate(merges, len(block)):
            if distance < SAME_SCENE and one in growing and other in growing:
                both = growing[int(one)] + growing[int(other)]
                if (labels[both].sum(0) <= limits).all():
                    del growing[int(one)], growing[int(other)]
                    growing[place] = both
        joined += growing.values()
    return joined


def _blocks(points: np.ndarray, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Halves a large set along its widest direction, so that clustering takes about linear time."""
    if len(numbers) <= _MOST_CLUSTERED:
        yield numbers
        return
    centred = points[numbers] - points[numbers].mean(0)
    order = numbers[np.argsort(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1], kind="stable")]
    for half in np.array_split(order, 2):
        yield from _blocks(points, half)
