"""Turns frame numbers and timecodes into seconds, on the clock of the video that they refer to."""

import hashlib
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinema.annotations.events import Frame, Time, Timecode
from kinema.errors import UnreadableVideo
from kinema.video import Video
from kinema.video.index import FOLDER_FPS

_NTSC = 1000 / 1001


class FrameTimes(NamedTuple):
    """When a video's frames appear."""

    edges: NDArray[np.float64]
    """Each frame's time, and then the video's end. A video that cannot be read has only a 0."""
    fps: float
    numbered: bool = False
    """Whether the frames are pictures that carry their own numbers, of which some may be left out."""

    def of_frame(self, number: int) -> float:
        """Counts the frames that are there. Beyond the end the clock runs on, so a wrong number shows."""
        last = len(self.edges) - 1
        if number > last:
            return self.edges.item(last) + (number - last) / self.fps
        return self.edges.item(number)

    def seconds(self, time: Time) -> float:
        if isinstance(time, Frame):
            return time.number / self.fps if self.numbered else self.of_frame(time.number)
        return self._of_timecode(time) if isinstance(time, Timecode) else time

    def after(self, start: Time, duration: Time) -> float:
        """Returns the end of the span with this start and length."""
        if not isinstance(duration, Frame):
            return round(self.seconds(start) + self.seconds(duration), 9)
        if isinstance(start, Frame):
            return self.seconds(Frame(start.number + duration.number))
        first = int(np.searchsorted(self.edges, self.seconds(start) - 1e-4))
        if self.numbered or first == len(self.edges):
            return self.seconds(start) + duration.number / self.fps
        return self.of_frame(first + duration.number)

    def _of_timecode(self, code: Timecode) -> float:
        nominal = max(1, round(self.fps))
        if len(self.edges) == 1:
            return code.seconds + code.frames / max(nominal, code.frames + 1)
        if code.frames >= nominal:
            raise ValueError(f"a timecode counts {code.frames} frames, and the video has {nominal} a second")
        if abs(self.fps / nominal - _NTSC) > (1 - _NTSC) / 2:
            return code.seconds + code.frames / self.fps
        # At 29.97 and 59.94 frames a second, drop-frame timecode skips numbers in nine minutes out of ten.
        minutes = code.seconds // 60
        skipped = nominal // 15 * (minutes - minutes // 10) if code.drop_frame and nominal % 30 == 0 else 0
        return self.seconds(Frame(code.seconds * nominal + code.frames - skipped))


class Clocks:
    """The frame times of many videos, each read once."""

    def __init__(self, fps: float | None) -> None:
        self.fps = fps
        self._unread = FrameTimes(np.zeros(1), fps or FOLDER_FPS)
        self._known: dict[str | bytes, FrameTimes] = {}

    def of(self, path: str) -> FrameTimes:
        """A missing or damaged video gets a steady clock; it is named when the data is checked."""
        if path in self._known:
            return self._known[path]
        key: str | bytes = path
        try:
            # A folder's times follow from its pictures' names, so that few of a benchmark's need be opened.
            key = hashlib.sha256(os.fsencode("/".join(sorted(os.listdir(path))))).digest()
        except NotADirectoryError:
            pass
        except OSError:
            return self._unread
        if key not in self._known:
            try:
                video = Video(path, self.fps)
            except UnreadableVideo:
                self._known[path] = self._unread
                return self._unread
            assumed = video.index.assumed_fps
            fps = (self.fps or assumed) if assumed else video.fps
            self._known[key] = FrameTimes(np.append(video.times, video.duration), fps, assumed is not None)
        self._known[path] = self._known[key]
        return self._known[path]
