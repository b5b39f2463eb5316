"""Footage whose class is its colour, which the smallest model learns in a few steps."""

import csv

import numpy as np

from support import TINY, drifting, encode, run

COLOURS = {"red": (200, 0, 0), "blue": (0, 0, 200), "idle": (0, 120, 0)}
FPS = 10


def acted(script, seed=0):
    """Returns the frames of (label, seconds) pairs, with a moving texture that differs by seed."""
    return [
        np.uint8(COLOURS[label]) + noise // 5
        for number, (label, seconds) in enumerate(script)
        for noise in drifting(round(FPS * seconds), seed=1000 * seed + number)
    ]


def film(path, script, seed=0):
    return encode(path, acted(script, seed), rate=FPS, gop_size=FPS)


def events_of(video, script, *more):
    ends = np.cumsum([seconds for _, seconds in script]).tolist()
    return [
        (video, label, end - seconds, end, *more) for (label, seconds), end in zip(script, ends, strict=True)
    ]


def write_table(path, rows, header=("video", "label", "start", "end")):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def train_on_colours(data, out, *flags):
    return run("train", data, "--out", out, *TINY, "--input", "rgb", "--epochs", 12, "--json", *flags)
