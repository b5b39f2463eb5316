"""Display matrices, deep frames, TIFF stacks and cameras' own containers."""

import struct

import av
import numpy as np
import pytest
import tifffile
from PIL import Image

import kinema
from kinema.errors import UnreadableVideo
from kinema.video.scan import scan
from support import drifting, encode, front_to_back

# What the ffmpeg command shows for each (a, b, c, d) of the matrix.
SHOWN = {
    (1, 0, 0, 1): lambda frame: frame,
    (-1, 0, 0, 1): np.fliplr,
    (1, 0, 0, -1): np.flipud,
    (-1, 0, 0, -1): lambda frame: np.rot90(frame, 2),
    (0, -1, 1, 0): np.rot90,
    (0, 1, -1, 0): lambda frame: np.rot90(frame, -1),
    (0, 1, 1, 0): lambda frame: frame.swapaxes(0, 1),
    (0, -1, -1, 0): lambda frame: np.rot90(frame, 2).swapaxes(0, 1),
}


def with_matrix(path, matrix):
    content = bytearray(path.read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    path.write_bytes(content)
    return path


def scanned(path):
    return np.stack([frame.pixels for frame in scan(str(path), lambda size: size)])


@pytest.mark.parametrize("matrix", SHOWN, ids=str)
def test_all_eight_display_matrices(matrix, tmp_path):
    path = encode(tmp_path / "a.mp4", drifting(2))
    expected = [SHOWN[matrix](frame) for frame in front_to_back(path, (48, 64))]
    with_matrix(path, matrix)
    assert np.array_equal(kinema.Video(path).pixels([0, 1]), expected)
    assert np.array_equal(scanned(path), expected)


def brightening(count=40):
    """8-bit grey frames, of which only one in the middle reaches white."""
    ramp = np.tile(np.arange(64).repeat(2), (16, 1))
    return np.stack([ramp * 255 // 63 if number == 17 else ramp + number for number in range(count)])


def as_folder(path, frames, suffix="tif", **options):
    path.mkdir()
    for number, frame in enumerate(frames):
        if suffix == "tif" and not options:
            tifffile.imwrite(path / f"{number}.tif", frame)
        else:
            Image.fromarray(frame).save(path / f"{number}.{suffix}", **options)
    return path


def assert_shows(path, grey):
    video = kinema.Video(path)
    pixels = video.pixels(range(len(video)))
    assert pixels.shape == (*grey.shape[:3], 3)
    assert np.abs(pixels - (grey if grey.ndim == 4 else grey[..., None]).astype(int)).max() <= 1
    assert np.array_equal(scanned(path), pixels)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u2", 16, 0), ("u2", 4, 29_000), (">u2", 257, 0), ("i2", 10, -1000), ("i1", 1, -128),
        ("u4", 1000, 0), ("i4", 3, -(10**9)), ("f2", 1 / 256, 0), ("f4", 1 / 255, 0), ("f4", 1e-9, 0),
        ("f8", 0.01, 273),
    ],
)  # fmt: skip
def test_deep_frames_get_one_scale_for_the_whole_video(dtype, gain, offset, tmp_path):
    values = (brightening() * gain + offset).astype(dtype)
    assert_shows(as_folder(tmp_path / "frames", values), brightening())
    tifffile.imwrite(tmp_path / "stack.tif", values)
    assert_shows(tmp_path / "stack.tif", brightening())


@pytest.mark.parametrize(
    ("suffix", "options"), [("png", {}), ("pgm", {}), ("tif", {"compression": "tiff_lzw"})]
)
def test_12_bits_in_other_picture_files(suffix, options, tmp_path):
    assert_shows(
        as_folder(tmp_path / "a", (brightening() * 16).astype("u2"), suffix, **options), brightening()
    )


@pytest.mark.parametrize("codec", ["png", "tiff"])
def test_12_bit_colour(codec, tmp_path):
    colour = np.stack([brightening(), brightening() // 2, brightening() // 3], -1)
    for number, values in enumerate(colour):
        encoder = av.CodecContext.create(codec, "w")
        encoder.height, encoder.width, encoder.pix_fmt = 16, 128, "rgb48be" if codec == "png" else "rgb48le"
        encoder.options = {} if codec == "png" else {"compression_algo": "lzw"}
        frame = av.VideoFrame.from_ndarray((values * 16).astype("u2"), "rgb48le")
        packets = [*encoder.encode(frame), *encoder.encode(None)]
        (tmp_path / f"{number}.{codec}").write_bytes(bytes(packets[0]))
    assert_shows(tmp_path, colour)


def test_frames_that_fill_their_16_bits_are_not_stretched(tmp_path):
    grey = 30 + brightening() * 2 // 3
    assert_shows(as_folder(tmp_path / "a", (grey * 257).astype("u2"), "png"), grey)


@pytest.mark.parametrize(
    ("dtype", "odd", "shown"), [("u2", 65535, 255), ("f4", np.nan, 0), ("f4", np.inf, 255)]
)
def test_a_hot_pixel_does_not_set_the_scale(dtype, odd, shown, tmp_path):
    values, grey = (brightening() * 4).astype(dtype), brightening()
    values[:, 3, 5], grey[:, 3, 5] = odd, shown
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert_shows(tmp_path / "a.tif", grey)


@pytest.mark.parametrize(("pix_fmt", "gain"), [("gray16le", 16), ("gray12le", 2)])
def test_deep_grey_video_files(pix_fmt, gain, tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=128, height=16, pix_fmt=pix_fmt)
        for values in brightening():
            container.mux(stream.encode(av.VideoFrame.from_ndarray((values * gain).astype("u2"), pix_fmt)))
        container.mux(stream.encode(None))
    assert_shows(tmp_path / "a.mkv", brightening())


GREY = brightening(30).astype("u1")
STACKS = {
    "plain": ({"metadata": None}, 30),
    "big and compressed": ({"bigtiff": True, "compression": "zlib"}, 30),
    "ImageJ": ({"imagej": True, "metadata": {"axes": "TYX", "finterval": 0.2}}, 5),
    "ImageJ in ms": ({"imagej": True, "metadata": {"axes": "ZYX", "finterval": 50, "tunit": "ms"}}, 20),
    "ImageJ without axes": ({"imagej": True, "metadata": {"fps": 8}}, 8),
    "ImageJ in one block": ({"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}, 30),
    "OME": ({"ome": True, "metadata": {"axes": "TYX", "TimeIncrement": 100, "TimeIncrementUnit": "ms"}}, 10),
    "OME planes": (
        {"ome": True, "metadata": {"axes": "TYX", "Plane": {"DeltaT": list(range(3, 63, 2))}}},
        0.5,
    ),
}


@pytest.mark.parametrize(("options", "rate"), STACKS.values(), ids=STACKS)
def test_a_stack_is_a_video_at_its_own_rate(options, rate, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, **options)
    assert_shows(path, GREY)
    assert kinema.Video(path).times == pytest.approx(np.arange(30) / rate)
    assert kinema.Video(path, 4).fps == pytest.approx(4 if rate == 30 else rate)


def test_stacks_written_page_by_page_or_in_colour_or_in_channels(tmp_path):
    for frame in GREY:
        tifffile.imwrite(tmp_path / "appended.tif", frame, append=True)
    assert_shows(tmp_path / "appended.tif", GREY)
    first, *rest = map(Image.fromarray, colour := np.stack(drifting(6)))
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    assert_shows(tmp_path / "lzw.tif", colour)
    tifffile.imwrite(
        tmp_path / "tc.tif", colour.transpose(0, 3, 1, 2), imagej=True, metadata={"axes": "TCYX"}
    )
    assert_shows(tmp_path / "tc.tif", colour)
    tifffile.imwrite(tmp_path / "ct.tif", colour.transpose(3, 0, 1, 2), ome=True, metadata={"axes": "CTYX"})
    assert_shows(tmp_path / "ct.tif", colour)


def test_tiff_files_that_are_no_video_are_refused_with_the_cause(tmp_path):
    tifffile.imwrite(tmp_path / "one.tif", GREY[0])
    tifffile.imwrite(tmp_path / "z.tif", GREY.reshape(6, 5, 16, 128), imagej=True, metadata={"axes": "TZYX"})
    tifffile.imwrite(tmp_path / "cut.tif", GREY, imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite(tmp_path / "half.tif", GREY, metadata=None, compression="zlib")
    for path in tmp_path / "cut.tif", tmp_path / "half.tif":
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "text.tif").write_text("no picture")
    for name, cause in {
        "one": "one picture",
        "z": "slices",
        "cut": "cut short",
        "half": "(cut short|not a readable)",
        "text": "not a readable",
    }.items():
        with pytest.raises(UnreadableVideo, match=f"{name}.tif: .*{cause}"):
            kinema.Video(tmp_path / f"{name}.tif")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_random_damage_to_a_stack_gives_frames_or_a_named_error(tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    for number in range(120):
        options, _ = list(STACKS.values())[number % len(STACKS)]
        tifffile.imwrite(path := tmp_path / f"{number}.tif", GREY[:, :2, :8], **options)
        content = np.fromfile(path, np.uint8)
        content[rng.integers(len(content) if number % 3 else 300, size=4)] = rng.integers(256, size=4)
        content.tofile(path)
        try:
            video = kinema.Video(path)
            outcomes.add(video.pixels(range(len(video)), (4, 4)).shape[1:])
        except UnreadableVideo as error:
            outcomes.add(error.path == str(path))
    assert outcomes == {(4, 4, 3), True}


def packets_of(path):
    with av.open(path) as container:
        return [(bytes(packet), packet.is_keyframe) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("ending", [b"", b"--frame\r\n", b"--frame--\r\n", "cut"])
def test_multipart_mjpeg_as_a_camera_sends_it(ending, tmp_path):
    source = encode(tmp_path / "a.avi", drifting(50), "mjpeg", "yuvj420p")
    header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
    parts = [header % len(picture) + picture + b"\r\n" for picture, _ in packets_of(source)]
    (path := tmp_path / "a.mjpg").write_bytes(
        b"".join(parts) + (parts[0][:300] if ending == "cut" else ending)
    )
    assert np.array_equal(kinema.Video(path).pixels(range(50)), front_to_back(source, (48, 64)))
    assert np.array_equal(kinema.Video(path).pixels([47]), front_to_back(source, (48, 64))[[47]])
    assert (kinema.Video(path, 10).duration, len(scanned(path))) == (pytest.approx(5), 50)


@pytest.mark.parametrize("count", [2, 50])
def test_bare_jpeg_pictures_one_after_another(count, tmp_path):
    with (tmp_path / "a.mjpg").open("wb") as file:
        for frame in drifting(count):
            Image.fromarray(frame).save(file, "jpeg")
    video = kinema.Video(tmp_path / "a.mjpg", 10)
    assert (len(video), video.duration) == (count, pytest.approx(count / 10))


def test_a_dahua_recording(tmp_path):
    source, content = encode(tmp_path / "a.h264", drifting(50), max_b_frames=0), b""
    for number, (picture, is_key) in enumerate(packets_of(source)):
        about = bytes([0x80, 0, 64 // 8, 48 // 8, 0x81, 0, 2, 25])
        length, date = 40 + len(picture), 24 << 26 | 5 << 22 | 6 << 17 | number // 25
        fields = (0xFD if is_key else 0xFC, number, length, date, 40 * number, len(about))
        content += b"DHAV" + struct.pack("<B3xIIIHBx", *fields) + about + picture
        content += b"dhav" + struct.pack("<I", length)
    (tmp_path / "a.dav").write_bytes(content)
    video = kinema.Video(tmp_path / "a.dav")
    assert video.times == pytest.approx(np.arange(50) / 25)
    assert np.array_equal(video.pixels([49, 3]), front_to_back(source, (48, 64))[[49, 3]])
