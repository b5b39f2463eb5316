"""A video file or a folder of frames, as upright RGB frames."""

from kinema.video.reader import Video

__all__ = ["Video"]
