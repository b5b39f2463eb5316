import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kinema.errors import KinemaError, UnreadableVideo
from kinema.video.fingerprint import CHANNELS, SIDE, fingerprint_of, from_signal, pack, project, unpack
from kinema.video.reader import Video
from support import drifting, encode

STORED = (
    "4b465001789c6264606000a85a649dfbc3aa23f6107a099c6661606060616060106060606004c8c0d0c8d8c4d4ccdcc23231"
    "293925350d202e462606805e69ecd20468c90fc9dd00d9444edf0918002294163a"
)


def of_signal(signal, fps=25, digest="a", timed=True):
    return from_signal(signal, np.arange(len(signal)) / fps, len(signal) / fps, digest, timed)


def wandering(count, seed=0, pace=8):
    return np.random.default_rng(seed).normal(0, pace, (count, CHANNELS)).cumsum(0)


def patterned(count):
    """Frames made by arithmetic alone, so that they are the same on every machine."""
    frame, down, across, colour = np.ogrid[:count, :SIDE, :SIDE, :3]
    return ((down * down * 3 + (across + 2 * frame) ** 2 * 5 + down * across + 40 * colour) % 256).astype(
        np.uint8
    )


def test_version_1_is_read_and_written_as_it_always_was():
    (stored,) = unpack(bytes.fromhex(STORED))
    assert (stored.digest, stored.duration, stored.frames, stored.step) == ("0123456789abcdef", 0.16, 4, 0.04)
    assert stored == of_signal(project(patterned(4)), digest="0123456789abcdef")
    assert stored.signal()[-1] == pytest.approx([-175.53, 9.37, 33.14, 167.76, 117.02, 86.63], abs=0.01)


@given(
    st.lists(st.tuples(st.integers(1, 90), st.sampled_from([0.5, 12, 29.97, 240]), st.text(), st.booleans()))
)
def test_packing_loses_nothing(videos):
    fingerprints = [of_signal(wandering(count, count), *rest) for count, *rest in videos]
    assert unpack(pack(fingerprints)) == fingerprints


@given(st.integers(1, 200), st.floats(0, 400), st.integers(0, 99))
def test_rounding_errors_do_not_add_up(count, pace, seed):
    signal = wandering(count, seed, pace)
    stored = of_signal(signal)
    assert (np.abs(stored.signal() - signal) <= stored.scales()[:, None] / 2 + 0.01).all()


@given(st.data())
def test_damaged_fingerprints_are_refused(data):
    content = pack([of_signal(wandering(30))])
    place = data.draw(st.integers(0, len(content) - 1))
    for damaged in content[:place], content[: max(place - 4, 0)] + b"\xff" * 8 + content[place + 4 :]:
        with pytest.raises(KinemaError, match="fingerprints are"):
            unpack(damaged)


@pytest.mark.parametrize("change", [lambda body: body[:-1], lambda body: body[:4] + bytes(8) + body[12:]])
def test_a_right_checksum_does_not_excuse_wrong_contents(change):
    content = pack([of_signal(wandering(30))])
    with pytest.raises(KinemaError, match="damaged"):
        unpack(content[:4] + zlib.compress(change(zlib.decompress(content[4:]))))


def test_a_later_version_is_named():
    with pytest.raises(KinemaError, match="version 2"):
        unpack(b"KFP\x02" + pack([])[4:])


@pytest.mark.parametrize("fps", [25, 30, 60, 240])
def test_a_second_of_lively_footage_takes_well_under_100_bytes(fps):
    assert len(pack([of_signal(wandering(60 * fps), fps)])) / 60 < 80


def test_no_picture_can_be_rebuilt():
    """The best linear guess from a frame's numbers, even unrounded, holds almost nothing of the picture."""
    pixels = 255 * np.eye(SIDE**2, dtype=np.uint8).reshape(-1, SIDE, SIDE, 1).repeat(3, 3)
    patterns = project(pixels) / 255
    picture = drifting(1, SIDE, SIDE)[0]
    guess = project(picture[None]) @ np.linalg.pinv(patterns)
    assert np.corrcoef(guess[0], picture.mean(2).ravel())[0, 1] ** 2 < 0.02


def test_a_video_is_decoded_once_until_it_changes(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", drifting(20))
    first = fingerprint_of(Video(path))
    assert (first.digest, first.frames) == (Video(path).index.digest, 20)
    assert first.duration == pytest.approx(0.8)
    with monkeypatch.context() as patch:
        patch.setattr(Video, "stream", None)
        assert fingerprint_of(Video(path)) == first
    encode(path, drifting(20, seed=1))
    assert fingerprint_of(Video(path)).code != first.code


def test_a_folder_keeps_the_rate_that_it_was_given(tmp_path):
    for number, frame in enumerate(drifting(30)):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    assert [fingerprint_of(Video(tmp_path, fps)).duration for fps in (None, 10)] == pytest.approx([1, 3])


def test_damage_in_the_last_frames_is_noticed_even_after_a_clean_read(tmp_path):
    for number, frame in enumerate(drifting(12)):
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    fingerprint_of(Video(tmp_path))
    os.truncate(tmp_path / "10.png", 60)
    with pytest.raises(UnreadableVideo, match=r"10\.png"):
        fingerprint_of(Video(tmp_path))


def test_threads_agree(tmp_path):
    videos = [Video(encode(tmp_path / f"{number}.mp4", drifting(20))) for number in range(3)] * 2
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(fingerprint_of, videos))) == 1
