"""Writing frames as an MP4 file that any player opens."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from kinema.files import replacing
from kinema.video.picture import Pixels


def write_video(path: Path, frames: Iterable[Pixels], fps: float) -> None:
    """`frames` are RGB of shape (H, W, 3), with even sides."""
    with replacing(path, durable=False) as scratch, av.open(f"file:{scratch}", "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"crf": "20", "preset": "veryfast"})
        stream.pix_fmt, stream.thread_count = "yuv420p", 1
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
