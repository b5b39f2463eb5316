"""Writes clips of a stick figure that is moved, scaled and turned at random: GeoDeformer's home ground.

python benchmarks/turned_actors.py FOLDER
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from kinema.video.picture import Pixels
from kinema.video.writer import write_video

# How far the left arm, right arm, left leg, right leg and trunk swing, in radians.
ACTIONS = {
    "wave": (1.8, 0, 0, 0, 0),
    "flap": (1.8, 1.8, 0, 0, 0),
    "kick": (0, 0, 1.1, 0, 0),
    "splits": (0, 0, 0.8, 0.8, 0),
    "jack": (1.8, 1.8, 0.6, 0.6, 0),
    "bow": (0, 0, 0, 0, 1.0),
}
FRAMES, FPS, SIDE = 16, 12, 96


def limbs(angles: np.ndarray) -> list[tuple[complex, complex]]:
    """Line segments in the complex plane, with the hip at 0 and down as +i."""
    left_arm, right_arm, left_leg, right_leg, trunk = angles
    neck = -0.7j * np.exp(1j * trunk)
    arms = [neck + 0.6j * np.exp(1j * (trunk + side)) for side in (0.4 + left_arm, -0.4 - right_arm)]
    legs = [0.8j * np.exp(1j * side) for side in (0.15 + left_leg, -0.15 - right_leg)]
    return [(0j, 1.35 * neck), *((neck, hand) for hand in arms), *((0j, foot) for foot in legs)]


def clip(action: str, rng: np.random.Generator) -> Iterator[tuple[float, Pixels]]:
    canvas = 2 * SIDE
    scene = Image.fromarray(rng.integers(20, 130, (4, 4, 3), np.uint8)).resize((canvas, canvas))
    place, scale = complex(*rng.uniform(0.38, 0.62, 2)) * canvas, rng.uniform(0.25, 0.4) * canvas
    pose, colour = scale * np.exp(1j * rng.uniform(-0.8, 0.8)), tuple(rng.integers(160, 256, 3).tolist())
    phase, pace = rng.uniform(0, 2 * np.pi), rng.uniform(0.45, 0.7)
    for number in range(FRAMES):
        frame = scene.copy()
        for ends in limbs(np.array(ACTIONS[action]) * (1 + np.sin(phase + pace * number)) / 2):
            points = [((place + pose * end).real, (place + pose * end).imag) for end in ends]
            ImageDraw.Draw(frame).line(points, colour, round(scale / 4))
        yield number / FPS, np.asarray(frame.reduce(2))


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for split, count in ("train", 30), ("val", 40):
        for action in ACTIONS:
            for number in range(count):
                write_video(folder / split / action / f"{number:02}.mp4", clip(action, rng), FPS)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
