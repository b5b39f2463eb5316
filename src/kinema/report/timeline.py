"""A timeline as subtitles, as a table, or drawn on a copy of its video."""

import html
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kinema.files import csv_text, write_text
from kinema.inference.segments import Segment
from kinema.report.fonts import font_for
from kinema.report.text import timestamp
from kinema.video.picture import Pixels
from kinema.video.scan import TimedFrame, scan
from kinema.video.writer import write_video


def write_subtitles(path: Path, segments: Sequence[Segment]) -> None:
    """WebVTT. Escaping `>` also keeps a `-->` in a label from starting a cue."""
    cues = [
        f"{timestamp(start)} --> {timestamp(end)}\n{html.escape(' '.join(label.split()), quote=False)}\n"
        for start, end, label, _ in segments
    ]
    write_text(path, "\n".join(["WEBVTT\n", *cues]))


def write_table(path: Path, timelines: dict[str, Sequence[Segment]]) -> None:
    rows = [
        (video, *segment[:3], round(segment.probability, 4))
        for video, found in timelines.items()
        for segment in found
    ]
    write_text(path, csv_text([("video", *Segment._fields), *rows]))


def write_labelled_video(
    path: Path, video: str, segments: Sequence[Segment], font: str | None = None, fps: float | None = None
) -> None:
    """`segments` are in the order of their starts. `fps` is the rate of footage that states none."""

    @cache
    def badge(label: str, height: int) -> Pixels:
        text, face = " ".join(label.split()), font_for(label, max(12, height // 14), font)
        margin = round(face.size / 3)
        image = Image.new(
            "RGB", (round(face.getlength(text)) + 2 * margin, sum(face.getmetrics()) + margin), "#101418"
        )
        ImageDraw.Draw(image).text((margin, margin // 2), text, "white", face)
        return np.asarray(image)

    def frames() -> Iterator[tuple[float, Pixels]]:
        coming, showing = list(reversed(segments)), list[Segment]()
        for item in scan(video, lambda size: (size[0] + size[0] % 2, size[1] + size[1] % 2), fps):
            if isinstance(item, TimedFrame):
                while coming and coming[-1].start <= item.time + 1e-3:
                    showing.append(coming.pop())
                showing = [segment for segment in showing if segment.end > item.time + 1e-3]
                pixels, top = item.pixels.copy(), 0
                for segment in showing:
                    drawn = badge(segment.label, len(pixels))[: len(pixels) - top, : pixels.shape[1]]
                    pixels[top : top + len(drawn), : drawn.shape[1]] = drawn
                    top += len(drawn)
                yield item.time, pixels

    write_video(path, frames(), 30, sound_from=video)
