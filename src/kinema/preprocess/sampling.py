"""Choosing frames. Pure functions of their times: no video is opened here."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinema.config.clip import ClipSettings, parse_views

Numbers = NDArray[np.int64]
PACE_JITTER = 1.2
"""In training a window is up to this many times longer or shorter."""
WINDOW_FRACTION, SHORTEST_WINDOW = 0.5, 1.0
"""By default a window covers this fraction of the median training clip, but at least so many seconds."""
_SHORTEST_CLASS_FRACTION = 0.75
_STRETCH_LIMIT = 3  # frames that are spread over more windows than this are too sparse to show an action
_DENSE_FRAMES = 64


class FrameRange(NamedTuple):
    """The frames to choose from."""

    times: NDArray[np.float64]
    duration: float


class View(NamedTuple):
    number: int = 0
    among: int = 1

    @property
    def place(self) -> float:
        """From 0 for the first view to 1 for the last; a single one is in the middle."""
        return self.number / (self.among - 1) if self.among > 1 else 0.5


Draw = View | np.random.Generator


def choose_frames(source: FrameRange, settings: ClipSettings, draw: Draw) -> Numbers:
    """Frame numbers within the range: a fixed view for scoring, or a random clip for training."""
    total = len(source.times)
    rule = _RULES[settings.sampling]
    firsts = np.floor(rule(source, max(1, total - settings.segment + 1), settings, draw) + 1e-9).astype(
        np.int64
    )
    return np.clip(firsts[:, None] + np.arange(settings.segment), 0, total - 1).ravel()


def seconds_spanned(settings: ClipSettings, clip_seconds: float, fps: float) -> float:
    """How much time a training clip covers, on videos of this length and rate."""
    frames = {"dense": _DENSE_FRAMES, "uniformer": settings.frames * settings.frame_step}.get(
        settings.sampling
    )
    if settings.sampling == "window":
        return min(clip_seconds, max(WINDOW_FRACTION * clip_seconds, SHORTEST_WINDOW))
    if settings.sampling in ("slowonly", "mvit"):
        return min(clip_seconds, settings.frames * settings.frame_step / 30)
    return min(clip_seconds, frames / fps) if frames else clip_seconds


def window_seconds(settings: ClipSettings, median: float, shortest_class: float, fps: float) -> float:
    """Returns the model's window, given the median length of all clips and of the shortest class's.

    An action that is much shorter than the window would never fill it, and so could never be found.
    """
    if spreads_over_clip(settings):
        return min(median, max(shortest_class, settings.frames / fps))
    fitting = min(shortest_class, max(_SHORTEST_CLASS_FRACTION * shortest_class, SHORTEST_WINDOW))
    return min(seconds_spanned(settings, median, fps), max(fitting, settings.frames / fps))


def piece_seconds(settings: ClipSettings, duration: float) -> float:
    """Returns the longest piece of a clip of this duration that the settings' views cover."""
    if not settings.span:
        return duration
    if not spreads_over_clip(settings):
        return settings.span * parse_views(settings.views)[0]
    return duration if duration <= _STRETCH_LIMIT * settings.span else PACE_JITTER * settings.span


def spreads_over_clip(settings: ClipSettings) -> bool:
    """Tells whether the rule spreads its frames over the whole clip, however long that is."""
    return settings.sampling.endswith("segments")


def _window(source: FrameRange, total: int, settings: ClipSettings, draw: Draw) -> np.ndarray:
    """Even in time over `span` seconds, so that speed means the same in every video."""
    span = settings.span or source.duration
    if isinstance(draw, View):
        place = draw.place
    else:
        place, span = draw.random(), span * PACE_JITTER ** draw.uniform(-1, 1)
    span = min(span, source.duration)
    moments = place * (source.duration - span) + (np.arange(settings.frames) + 0.5) * span / settings.frames
    return np.searchsorted(source.times - source.times[0], moments + 1e-6, side="right") - 1


def _segments(source: FrameRange, total: int, settings: ClipSettings, draw: Draw) -> np.ndarray:
    """One frame from each equal segment (TSN)."""
    frames = settings.frames
    if isinstance(draw, View):
        return (np.arange(frames) + (0.5 + draw.number / draw.among) % 1) * total / frames
    if length := total // frames:
        return np.arange(frames) * length + draw.integers(length, size=frames)
    return np.sort(draw.integers(total, size=frames))


def _dense(source: FrameRange, total: int, settings: ClipSettings, draw: Draw) -> np.ndarray:
    room = max(0, len(source.times) - _DENSE_FRAMES)
    first = int(draw.place * room) if isinstance(draw, View) else draw.integers(max(1, room))
    return (first + np.arange(settings.frames) * max(1, _DENSE_FRAMES // settings.frames)) % total


def _strided(source: FrameRange, total: int, settings: ClipSettings, draw: Draw) -> np.ndarray:
    """PySlowFast's Kinetics rule, with its three authors' differences."""
    pace = 1 if settings.sampling == "uniformer" else len(source.times) / source.duration / 30
    length = settings.frames * settings.frame_step * pace
    room = max(total - length, 0)
    if not isinstance(draw, View):
        first = draw.uniform(0, room)
    elif draw.among == 1:
        first = room // 2
    elif settings.sampling == "slowonly":
        first = room * draw.number / draw.among
    else:
        first = draw.number * (room // (draw.among - 1))
    return np.linspace(first, first + max(length - 1, 0), settings.frames)


def _intervals(source: FrameRange, total: int, settings: ClipSettings, draw: Draw) -> np.ndarray:
    """PySlowFast's Something-Something rule."""
    gap = (total - 1) / settings.frames
    edges = np.round(gap * np.arange(settings.frames + 1)).astype(np.int64)
    if not isinstance(draw, View):
        return draw.integers(edges[:-1], edges[1:], endpoint=True)
    if settings.sampling == "mvit-segments" and draw.among == 1:
        return (edges[:-1] + edges[1:]) // 2
    return edges[:-1] + int(gap * (draw.number + 1) / (draw.among + 1))


_RULES = {
    "window": _window,
    "segments": _segments,
    "dense": _dense,
    "slowonly": _strided,
    "mvit": _strided,
    "uniformer": _strided,
    "mvit-segments": _intervals,
    "uniformer-segments": _intervals,
}
