"""Keeping decoded frames in memory between epochs."""

import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from kinema.errors import UnreadableVideo
from kinema.video import Video
from kinema.video.picture import Pixels, Size


class FrameCache:
    """Keeps scaled frames until a budget of bytes is spent. It changes the time taken and nothing else.

    Nothing is evicted: under a shuffled order, what was used last is no likelier to be used next.
    """

    def __init__(self, budget: int = 0) -> None:
        self.room = budget
        self._frames: dict[tuple[str, Size], dict[int, Pixels]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return FrameCache, (self.room,)  # a worker process starts with an empty one

    def pixels(self, video: Video, numbers: list[int], size: Size, expected: Sequence[int] = ()) -> Pixels:
        """Returns the frames as (T, H, W, 3).

        `expected` are frames that later calls will want, so that they come from the same decoding.
        """
        kept = self._frames.get((video.path, size), {})
        lacking = sorted(set(numbers) - kept.keys())
        if lacking and expected and not kept.keys() & {expected[0], expected[-1]}:
            with suppress(UnreadableVideo):  # the damage may lie outside this clip
                kept = self._add(video, expected, size) or kept
            lacking = [number for number in lacking if number not in kept]
        if lacking:
            kept = self._add(video, lacking, size) or kept | _decode(video, lacking, size)
        return np.stack([kept[number] for number in numbers])

    def _add(self, video: Video, numbers: Sequence[int], size: Size) -> dict[int, Pixels] | None:
        """Returns the video's kept frames with these added, or None if there is no room for them."""
        cost = len(numbers) * size[0] * size[1] * 3
        with self._lock:
            if cost > self.room:
                return None
            self.room -= cost
        try:
            decoded = _decode(video, numbers, size)
        except BaseException:
            with self._lock:
                self.room += cost
            raise
        with self._lock:
            kept = self._frames[video.path, size] = self._frames.get((video.path, size), {}) | decoded
        return kept


def _decode(video: Video, numbers: Sequence[int], size: Size) -> dict[int, Pixels]:
    return dict(zip(numbers, video.pixels(numbers, size), strict=True))
