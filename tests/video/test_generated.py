"""The reader on files made here: codecs, colours, and damage."""

import os
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import kinema
from kinema.errors import UnreadableVideo
from support import drifting, encode, front_to_back, shared

KINDS = [
    ("h264", "mp4", {}),
    ("h264", "mkv", {}),
    ("h264", "mp4", {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
    ("h264", "mp4", {"x264-params": "intra-refresh=1"}),
    ("h264", "avi", {}),
    ("h264", "ts", {}),
    ("h264", "h264", {}),
    ("hevc", "mp4", {"x265-params": "log-level=none:pools=none:frame-threads=1"}),
    ("libvpx-vp9", "webm", {"cpu-used": "8"}),
    ("libvpx", "webm", {}),
    ("mpeg4", "avi", {}),
    ("mpeg4", "mp4", {}),
    ("mpeg2video", "mpg", {}),
]


@pytest.mark.parametrize(("codec", "suffix", "options"), KINDS, ids=str)
@settings(max_examples=8)
@given(count=st.integers(2, 70), gap=st.integers(1, 30), b_frames=st.integers(0, 3), data=st.data())
def test_any_frames_in_any_order_equal_a_front_to_back_decode(
    codec, suffix, options, count, gap, b_frames, data, tmp_path_factory
):
    path = tmp_path_factory.mktemp("video") / f"a.{suffix}"
    encode(path, drifting(count, 64, 64), codec, options=options, gop_size=gap, max_b_frames=b_frames)
    video, expected = kinema.Video(path), front_to_back(path, (64, 64))
    assert len(video) == len(expected) == count
    assert video.duration == pytest.approx(count / 25, abs=0.081)
    for numbers in data.draw(
        st.lists(st.lists(st.integers(0, count - 1), max_size=10), min_size=3, max_size=3)
    ):
        assert np.array_equal(video.pixels(numbers), expected[numbers])


def test_frames_are_uint8_tensors_and_numbers_are_checked(tmp_path):
    video = kinema.Video(encode(tmp_path / "a.mp4", drifting(10)))
    assert (len(video), video.duration, video.fps) == (10, pytest.approx(0.4), pytest.approx(25))
    assert video.frames([0, 9, 9]).shape == (3, 3, 48, 64)
    assert video.frames([-1]).equal(video.frames([9]))
    with pytest.raises(IndexError, match="10 frames"):
        video.frames([10])


RED = np.full((48, 64, 3), (200, 30, 40), np.uint8)


@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1), ("BT2020", 9)])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p10le"])
def test_red_is_red_under_every_matrix_range_and_depth(matrix, tag, full_range, pix_fmt, tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream(
            "h264", 25, width=64, height=48, pix_fmt=pix_fmt, colorspace=tag, color_range=1 + full_range
        )
        frame = av.VideoFrame.from_ndarray(RED).reformat(
            format=pix_fmt, dst_colorspace=matrix, dst_color_range=1 + full_range
        )
        container.mux([*stream.encode(frame), *stream.encode(None)])
    for size in None, (20, 20):
        assert kinema.Video(tmp_path / "a.mp4").pixels([0], size).mean((0, 1, 2)) == pytest.approx(
            (200, 30, 40), abs=4
        )


def test_red_is_red_from_gif_jpeg_and_mjpeg_and_grey_is_grey(tmp_path):
    Image.fromarray(RED).save(
        tmp_path / "a.gif", save_all=True, append_images=[Image.fromarray(RED // 2)], duration=200
    )
    (tmp_path / "frames").mkdir()
    Image.fromarray(RED).save(tmp_path / "frames/1.jpg")
    Image.fromarray(RED).convert("CMYK").resize((30, 30)).save(tmp_path / "frames/2.jpg")
    encode(tmp_path / "a.avi", [RED], "mjpeg", "yuvj420p")
    for name, number in ("a.gif", 0), ("frames", 0), ("frames", 1), ("a.avi", 0):
        assert kinema.Video(tmp_path / name).pixels([number]).mean((0, 1, 2)) == pytest.approx(
            (200, 30, 40), abs=4
        )
    assert kinema.Video(tmp_path / "a.gif").duration == pytest.approx(0.4)
    grey = encode(tmp_path / "grey.mkv", [np.full_like(RED, 90)], "ffv1", "gray")
    assert kinema.Video(grey).pixels([0]).mean((0, 1, 2)) == pytest.approx((90, 90, 90), abs=2)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_looks_like_its_sdr_twin(transfer, tmp_path):
    twin = drifting(1)[0]
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (twin / 255) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000 + 1e-9)[..., None] ** (-0.2 / 1.2)
        signal = np.where(
            scene <= 1 / 12,
            np.sqrt(3 * scene),
            0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073,
        )
    with av.open(tmp_path / "a.mp4", "w") as container:
        tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "color_range": 1}
        stream = container.add_stream(
            "h264", 25, {"crf": "1"}, width=64, height=48, pix_fmt="yuv444p10le", **tags
        )
        frame = av.VideoFrame.from_ndarray((signal * 65535).astype(np.uint16), "rgb48le")
        frame = frame.reformat(format="yuv444p10le", dst_colorspace="BT2020", dst_color_range=1)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    assert np.abs(front_to_back(tmp_path / "a.mp4", (48, 64))[0] - twin.astype(int)).mean() > 20
    assert np.abs(kinema.Video(tmp_path / "a.mp4").pixels([0])[0] - twin.astype(int)).mean() < 5


def test_sdr_that_was_only_tagged_as_hdr_looks_like_its_twin():
    hdr, sdr = (kinema.Video(shared(f"data/awkward/{name}.mp4")) for name in ("nasa_13013_hdr", "nasa_13013"))
    assert np.abs(hdr.pixels([40, 160, 300]) - sdr.pixels([40, 160, 300]).astype(int)).mean() < 4


def test_a_size_change_midway_keeps_the_first_size(tmp_path):
    parts = [
        encode(tmp_path / f"{side}.h264", [RED[:side, :side].copy()] * 3).read_bytes() for side in (48, 32)
    ]
    (tmp_path / "both.h264").write_bytes(b"".join(parts))
    pixels = kinema.Video(tmp_path / "both.h264").pixels(range(6))
    assert pixels.shape == (6, 48, 48, 3)
    assert np.abs(pixels - RED[0, 0].astype(int)).max() <= 4


def test_a_capture_that_begins_between_key_frames_is_read_from_the_first_whole_one(tmp_path):
    whole = encode(
        tmp_path / "whole.ts",
        drifting(40),
        gop_size=10,
        max_b_frames=0,
        options={"x264-params": "scenecut=0"},
    )
    with av.open(whole) as container:
        cut = [packet.pos for packet in container.demux(video=0)][4]
    (tmp_path / "a.ts").write_bytes(whole.read_bytes()[cut:])
    assert np.array_equal(
        kinema.Video(tmp_path / "a.ts").pixels([29, 0]), kinema.Video(whole).pixels([39, 10])
    )


def test_cover_art_is_not_the_video(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        cover = container.add_stream("mjpeg", 25, width=16, height=16, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic.value
        stream = container.add_stream("h264", 25, width=64, height=48)
        container.mux(cover.encode(av.VideoFrame(16, 16, "yuvj420p")))
        for _ in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(RED)))
        container.mux(stream.encode(None))
    video = kinema.Video(tmp_path / "a.mp4")
    assert (len(video), video.size) == (4, (48, 64))


def test_interlaced_footage_has_no_combing(tmp_path):
    combed = np.zeros_like(RED)
    combed[::2, :32] = combed[1::2, 32:] = 220
    path = encode(
        tmp_path / "a.mp4", [combed] * 3, options={"flags": "+ildct+ilme", "x264-params": "tff=1", "crf": "5"}
    )
    rows = kinema.Video(path).pixels([1])[0].astype(int)
    assert np.abs(np.diff(front_to_back(path, (48, 64))[1].astype(int), axis=0)).mean() > 100
    assert np.abs(np.diff(rows, axis=0)).mean() < 5


def test_times_follow_the_stamps(tmp_path):
    video = kinema.Video(encode(tmp_path / "a.mkv", drifting(5), stamps=[50, 51, 52, 100, 101]))
    assert video.times == pytest.approx([0, 0.04, 0.08, 2, 2.04])
    assert video.between(1, 2.04) == range(2, 4)
    wide = encode(tmp_path / "wide.mp4", drifting(2), sample_aspect_ratio=Fraction(2))
    assert kinema.Video(wide).frames([0]).shape == (1, 3, 48, 128)


@pytest.mark.parametrize(
    ("suffix", "muxer"), [("mp4", None), ("mp4", {"movflags": "faststart"}), ("mkv", None), ("avi", None)]
)
def test_a_file_that_was_cut_short_is_unreadable(suffix, muxer, tmp_path):
    path = encode(tmp_path / f"a.{suffix}", drifting(100), "mpeg4", muxer=muxer, gop_size=2)
    whole = path.read_bytes()
    for share in (0, 0.3, 0.6):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(UnreadableVideo, match=f"a.{suffix}"):
            kinema.Video(path)


@pytest.mark.parametrize("copies", [60, pytest.param(600, marks=pytest.mark.sweep)])
def test_random_damage_gives_frames_or_a_named_error(copies, tmp_path):
    kinds = [
        ("h264", "mp4"),
        ("h264", "mkv"),
        ("mpeg4", "avi"),
        ("libvpx-vp9", "webm"),
        ("h264", "ts"),
        ("mpeg2video", "mpg"),
    ]
    sound = [encode(tmp_path / f"a.{suffix}", drifting(30), codec, gop_size=8) for codec, suffix in kinds]
    rng, outcomes = np.random.default_rng(0), []
    for number in range(copies):
        source = sound[number % len(sound)]
        content = bytearray(source.read_bytes())
        for at in rng.integers(len(content), size=rng.integers(1, 5)):
            length = min(rng.choice([1, 8, 300]), len(content) - at)
            content[at : at + length] = rng.bytes(length) if rng.random() < 0.7 else bytes(int(length))
        path = tmp_path / f"{number}{source.suffix}"
        path.write_bytes(content)
        try:
            video = kinema.Video(path)
            numbers = rng.integers(len(video), size=8)
            outcomes.append(video.pixels(numbers, (16, 16)).shape == (8, 16, 16, 3))
        except UnreadableVideo as error:
            assert error.path == str(path)
            outcomes.append("named")
    assert set(outcomes) == {True, "named"}


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_dressed_as_a_video_opens_nothing_else(playlist, tmp_path):
    encode(tmp_path / "real.ts", drifting(5))
    for name in ("a.mp4", "a.m3u8"):
        (tmp_path / name).write_text(playlist)
        with pytest.raises(UnreadableVideo, match="not a video"):
            kinema.Video(tmp_path / name)


def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(UnreadableVideo, match="not a regular file"):
        kinema.Video(tmp_path / "a.mp4")
