"""Generated clips whose classes differ only in motion.

Shape, colour, place and background are drawn alike for every class, and each class is another one
played backwards, so no single frame gives a class away.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kinema.video.picture import Pixels
from kinema.video.writer import write_video

# From the first frame to the last: the way across and down as shares of the side, and the growth.
MOTIONS = {
    "left": (-0.4, 0, 1), "right": (0.4, 0, 1), "up": (0, -0.4, 1), "down": (0, 0.4, 1),
    "grow": (0, 0, 2.4), "shrink": (0, 0, 1 / 2.4),
}  # fmt: skip
FPS = 12
_OVERSAMPLING = 2


def moving_shape(motion: str, rng: np.random.Generator, frames: int = 16, side: int = 96) -> Iterator[Pixels]:
    across, down, growth = MOTIONS[motion]
    canvas = side * _OVERSAMPLING
    scene = Image.fromarray(rng.integers(20, 130, (4, 4, 3), np.uint8)).resize(
        (canvas, canvas), Image.Resampling.BICUBIC
    )
    middle, radius, pace = rng.uniform(0.35, 0.65, 2), rng.uniform(0.11, 0.17), rng.uniform(0.7, 1.1)
    corners, turn, colour = (
        int(rng.choice([3, 4, 5, 24])),
        rng.uniform(0, 360),
        rng.integers(140, 256, 3).tolist(),
    )
    for moment in np.linspace(-0.5, 0.5, frames) * pace:
        frame = scene.copy()
        x, y = (middle + moment * np.array([across, down])) * canvas
        circle = float(x), float(y), float(radius * growth**moment * canvas)
        ImageDraw.Draw(frame).regular_polygon(circle, corners, turn, fill=tuple(colour))
        yield np.asarray(frame.reduce(_OVERSAMPLING))


def write_motion_set(
    folder: Path, counts: dict[str, int], motions: tuple[str, ...] = tuple(MOTIONS), seed: int = 0
) -> None:
    """`counts` gives each split's clips a class. Files that are there already are left as they are."""
    for part, (split, count) in enumerate(counts.items()):
        for motion in motions:
            for number in range(count):
                path = folder / split / motion / f"{motion}-{number:02}.mp4"
                rng = np.random.default_rng([seed, part, list(MOTIONS).index(motion), number])
                if not path.exists():
                    write_video(
                        path, ((n / FPS, frame) for n, frame in enumerate(moving_shape(motion, rng))), FPS
                    )
