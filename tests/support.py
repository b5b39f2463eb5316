"""What many tests share."""

import contextlib
import importlib.util
import io
import json
import os
import sys
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import pytest

from kinema.cli import main
from kinema.video.container import ANY_METADATA

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
KINEMA = [sys.executable, "-m", "kinema"]
TINY = ["--model", "mvitv2_xs", "--size", "32", "--frames", "4", "--batch-size", "4", "--precision", "fp32"]


def unavailable(what):
    """Skips, except where nothing may be skipped."""
    if os.environ.get("KINEMA_NO_SKIPS"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def shared(relative):
    if not (SHARED / relative).exists():
        unavailable(f"../shared/{relative}")
    return SHARED / relative


def synthetic():
    """The module that makes the reference weights and clip."""
    spec = importlib.util.spec_from_file_location("synthetic", shared("reference/synthetic.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def published_weights(layout):
    return synthetic().state_dict(shared(f"reference/keys/{layout}.tsv"), 0)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def run(*arguments, code=0):
    """The command, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        outcome = Outcome(main([str(argument) for argument in arguments]), out.getvalue(), err.getvalue())
    assert outcome.code == code, outcome.err
    return outcome


def refused(*arguments, code=1):
    """The one line of error that the command ends with."""
    last = run(*arguments, code=code).err.splitlines()[-1]
    assert last.startswith("error: ")
    return last


def drifting(count, height=48, width=64, seed=0):
    """Frames that all differ, and that a codec predicts from each other."""
    rng = np.random.default_rng(seed)
    scene = np.kron(
        rng.integers(0, 256, (height // 8 + 1, width // 8 + 1, 3), np.uint8), np.ones((8, 8, 1), np.uint8)
    )
    return [np.ascontiguousarray(np.roll(scene, (n, 2 * n), (0, 1))[:height, :width]) for n in range(count)]


def encode(
    path,
    frames,
    codec="h264",
    pix_fmt="yuv420p",
    rate=25,
    options=None,
    stamps=None,
    muxer=None,
    **attributes,
):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(f"file:{path}", "w", options=muxer) as container:
        stream = container.add_stream(codec, rate, options or {})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pix_fmt, 1
        for name, value in attributes.items():
            setattr(encoder, name, value)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = stamps[number] if stamps else number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return Path(path)


def front_to_back(path, size):
    """Every frame by the plainest use of PyAV, upright at this size."""
    with av.open(f"file:{path}", **ANY_METADATA) as container:
        frames = []
        for frame in container.decode(container.streams.video[0]):
            turns = round(frame.rotation / 90) % 4
            height, width = size[::-1] if turns % 2 else size
            frames.append(
                np.rot90(frame.to_ndarray(format="rgb24", width=width, height=height, threads=1), turns)
            )
    return np.stack(frames)
