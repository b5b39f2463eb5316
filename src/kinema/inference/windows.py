"""A stream of frames → clips over sliding windows, holding no more than one window."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinema.config.clip import ClipSettings
from kinema.preprocess.cropping import scoring_crops
from kinema.preprocess.sampling import FrameRange, View, choose_frames
from kinema.video.scan import Damage, TimedFrame

_LONGEST_FRAME = 2.0  # seconds; a longer wait for the next frame is a gap in the recording
_MOST_FRAMES_HELD = 512


class TimeBin(NamedTuple):
    """The stretch of time that one window's scores stand for. Within a take, cells adjoin."""

    start: float
    end: float
    take: int
    """Rises after each gap or damaged stretch."""


def windows(
    frames: Iterable[TimedFrame | Damage], settings: ClipSettings, stride: float
) -> Iterator[tuple[TimeBin, Tensor]]:
    take = _Take(settings, stride, 0)
    for item in frames:
        if isinstance(item, Damage) or take.is_over(item.time):
            yield from take.close()
            take = _Take(settings, stride, take.number + 1)
        if isinstance(item, TimedFrame):
            yield from take.add(item)
    yield from take.close()


class _Take:
    """An unbroken run of frames."""

    def __init__(self, settings: ClipSettings, stride: float, number: int) -> None:
        self.settings, self.stride, self.number = settings.replace(sampling="window"), stride, number
        self.span = settings.span or 1.0
        self.held: deque[TimedFrame] = deque()
        self.opens = self.covered = self.latest = self.step = 0.0

    def is_over(self, time: float) -> bool:
        # Where frames have been coming this slowly all along, it is time-lapse and no gap.
        return bool(self.held) and self.step > 0 and time - self.latest > max(_LONGEST_FRAME, 4 * self.step)

    def add(self, frame: TimedFrame) -> Iterator[tuple[TimeBin, Tensor]]:
        if not self.held:
            self.opens = self.covered = self.latest = frame.time
        self.step, self.latest = frame.time - self.latest, frame.time
        while frame.time >= self.opens + self.span - 1e-6:
            yield self._window(
                self.opens, self.span, min(frame.time, self.opens + (self.span + self.stride) / 2)
            )
            self.opens += self.stride
        if not self.held or frame.time - self.held[-1].time >= self.span / _MOST_FRAMES_HELD:
            self.held.append(frame)
        # Keep a whole span, for the last window, which ends with the take.
        while len(self.held) > 1 and self.held[1].time <= frame.time - self.span:
            self.held.popleft()

    def close(self) -> Iterator[tuple[TimeBin, Tensor]]:
        if self.held:
            end = self.latest + (self.step or 1 / 30)
            start = max(self.held[0].time, end - self.span)
            yield self._window(start, end - start, end)

    def _window(self, start: float, length: float, cell_end: float) -> tuple[TimeBin, Tensor]:
        held = list(self.held)
        times = np.array([frame.time for frame in held])
        first = max(0, int(np.searchsorted(times, start + 1e-6, side="right")) - 1)
        numbers = first + choose_frames(FrameRange(times[first:].clip(start), length), self.settings, View())
        clip = torch.from_numpy(np.stack([held[number].pixels for number in numbers])).permute(0, 3, 1, 2)
        cell, self.covered = TimeBin(self.covered, cell_end, self.number), cell_end
        return cell, scoring_crops(clip, self.settings)[0]
