"""Past each stated limit comes a quick refusal, here in a process with little memory and time."""

import resource
import struct
import subprocess
import zlib

import numpy as np
import pytest

from support import KINEMA, encode


def capped(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    done = subprocess.run([*KINEMA, *arguments], capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode in (1, 2)
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def test_pictures(tmp_path):
    encode(tmp_path / "a/wide.mp4", [np.zeros((8208, 8208, 3), np.uint8)], options={"preset": "ultrafast"})
    (tmp_path / "b/frames").mkdir(parents=True)
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    chunks = (
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in (header, b"IDAT0", b"IEND")
    )
    picture = b"\x89PNG\r\n\x1a\n" + b"".join(chunks)
    for number in (1, 2):
        (tmp_path / f"b/frames/{number}.png").write_bytes(picture)
    assert capped("check", tmp_path).count("over the limit of 8192x8192") == 2


def test_tables_and_classes(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2**33)
    assert "limit of 256 MiB" in capped("check", tmp_path / "huge.csv")
    (tmp_path / "many.csv").write_text("video,label\n" + "".join(f"{n}.mp4,c{n}\n" for n in range(20_001)))
    assert "20001 classes are over the limit" in capped("check", tmp_path / "many.csv")


@pytest.mark.parametrize(
    ("flag", "value", "limit"),
    [
        ("views", "101x1", "with 1 to 100 clips"),
        ("size", "1025", "less than or equal to 1024"),
        ("frames", "257", "less than or equal to 256"),
        ("devices", "65", "less than or equal to 64"),
    ],
)
def test_settings(flag, value, limit, tmp_path):
    assert limit in capped("train", tmp_path, "--out", tmp_path / "run", f"--{flag}", value)
