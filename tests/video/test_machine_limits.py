"""What the machine lacks is not blamed on the video. Each case runs in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

from support import drifting, encode

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")
PROGRAM = """
import resource, sys
from pathlib import Path
import psutil
from kinema.errors import KinemaError
from kinema.video import Video
from kinema.video.scan import scan
from kinema.video.writer import write_video

def attempt(limit, value, work):
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (value, before[1]))
    try:
        outcome = work()
    except KinemaError as error:
        outcome = f"{type(error).__name__}: {error}"
    resource.setrlimit(limit, before)
    print(outcome)

path = sys.argv[1]
"""


def outcomes(program, path):
    done = subprocess.run([sys.executable, "-c", PROGRAM + program, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


def test_a_memory_cap_is_named(tmp_path):
    frames = [np.zeros((2160, 3840, 3), np.uint8)] * 3
    path = encode(tmp_path / "a.mp4", frames, options={"preset": "ultrafast"})
    program = """
for room in 4, 12, 24, 48, 2000:
    for work in lambda: len(Video(path).pixels(range(3))), lambda: len(list(scan(path, lambda size: size))):
        attempt(resource.RLIMIT_AS, psutil.Process().memory_info().vms + room * 2**20, work)
"""
    lacking = f"KinemaError: not enough memory to read {path}; free some, or raise the memory limit"
    assert outcomes(program, path) == {"3", lacking}


def test_a_full_disk_is_named_and_reading_needs_no_disk_and_no_torch(tmp_path):
    path = encode(tmp_path / "a.mp4", drifting(300))
    program = """
copy = lambda: write_video(Path(path + ".mp4"), scan(path, lambda size: size), 25, sound_from=path)
attempt(resource.RLIMIT_FSIZE, 100, copy)
attempt(resource.RLIMIT_FSIZE, 0, lambda: len(Video(path)))
print("torch" in sys.modules)
"""
    assert outcomes(program, path) == {
        f"KinemaError: cannot write {path}.mp4: File too large",
        "300",
        "False",
    }
    assert [file.name for file in tmp_path.iterdir()] == ["a.mp4"]
