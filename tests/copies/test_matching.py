from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from kinema.video import matching
from kinema.video.fingerprint import CHANNELS, fingerprint_of, from_signal
from kinema.video.matching import Match, find_matches
from kinema.video.reader import Video
from kinema.workflows.synthetic import FPS, MOTIONS, moving_shape
from support import drifting, encode, shared

FRAME = 1 / 25
ROOM = Image.fromarray(np.random.default_rng(0).integers(40, 160, (9, 12, 3), np.uint8)).resize((128, 96))


def smooth_walk(count, seed, channels=CHANNELS):
    """A random curve of unit variance that changes course a few times a second."""
    kernel = np.hanning(21) / np.linalg.norm(np.hanning(21))
    noise = np.random.default_rng(seed).normal(size=(channels, count + 20))
    return np.stack([np.convolve(row, kernel, "valid") for row in noise], 1)


def take(count, seed, size=9, roaming=16, scene=ROOM):
    """Frames in which two figures wander before a still camera."""
    frames = []
    for places in smooth_walk(count, seed, 4).reshape(count, 2, 2) * roaming + [[44, 48], [84, 48]]:
        frame = scene.resize((256, 192))
        for (x, y), colour in zip(2 * places, ("white", "black"), strict=True):
            ImageDraw.Draw(frame).ellipse((x - size, y - 2 * size, x + size, y + 2 * size), colour)
        frames.append(np.asarray(frame.reduce(2)))
    return frames


def with_sensor_noise(frames, seed):
    rng = np.random.default_rng(seed)
    return [
        np.clip(frame + rng.normal(0, 2, (*frame.shape[:2], 1)), 0, 255).astype(np.uint8) for frame in frames
    ]


def resized(frames, width, height):
    return [np.asarray(Image.fromarray(frame).resize((width, height))) for frame in frames]


def at_rate(frames, fps):
    return [frames[int(number)] for number in np.arange(0.5, len(frames), 25 / fps)]


def mirrored(frames):
    return [frame[:, ::-1].copy() for frame in frames]


@pytest.fixture
def filmed(tmp_path):
    def film(frames, crf=23, **settings):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.mp4"
        settings = {"options": {"crf": str(crf), "preset": "veryfast"}} | settings
        return fingerprint_of(Video(encode(path, frames, **settings)))

    return film


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    frames = take(300, seed=0)
    return frames, fingerprint_of(Video(encode(tmp_path_factory.mktemp("recording") / "a.mp4", frames)))


def only_match(query, reference):
    """The times of the one match, which must not depend on which video is the query."""
    (match,), (reverse,) = find_matches([query], [reference]), find_matches([reference], [query])
    assert reverse[4:] + reverse[2:4] == pytest.approx(match[2:], abs=2 * FRAME)
    return match[2:]


def of_signal(signal, name, fps=25):
    return from_signal(signal, np.arange(len(signal)) / fps, len(signal) / fps, str(name), timed=True)


COPIES = {
    "low quality": lambda film, frames: film(frames, crf=34),
    "another codec": lambda film, frames: film(frames, codec="mpeg4", options={}),
    "15 fps": lambda film, frames: film(at_rate(frames, 15), rate=15),
    "30 fps": lambda film, frames: film(at_rate(frames, 30), rate=30),
    "60 fps": lambda film, frames: film(at_rate(frames, 60), rate=60),
    "another aspect": lambda film, frames: film(resized(frames, 64, 112)),
    "mirrored": lambda film, frames: film(mirrored(frames)),
    "washed out": lambda film, frames: film([(frame * 0.86 + 16).astype(np.uint8) for frame in frames]),
    "all at once": lambda film, frames: film(mirrored(resized(at_rate(frames, 20), 96, 54)), 28, rate=20),
}


@pytest.mark.parametrize("kind", COPIES)
@pytest.mark.parametrize("first, stop", [(0, 300), (131, 171)])
def test_a_copy_is_found_and_placed(recording, filmed, kind, first, stop):
    frames, original = recording
    copy = COPIES[kind](filmed, frames[first:stop])
    expected = 0, copy.duration, first * FRAME, stop * FRAME
    assert only_match(copy, original) == pytest.approx(expected, abs=2 * FRAME)


@pytest.mark.parametrize("stride, renumbered", [(1, False), (5, False), (5, True), (2, True)])
@pytest.mark.parametrize("first, stop", [(0, 300), (53, 203)])
def test_extracted_frames_are_found_although_their_clock_is_wrong(
    recording, tmp_path, stride, renumbered, first, stop
):
    frames, original = recording
    for count, number in enumerate(range(first, stop, stride)):
        Image.fromarray(frames[number]).save(tmp_path / f"{count if renumbered else number}.jpg")
    folder = fingerprint_of(Video(tmp_path))
    expected = 0, folder.duration, first * FRAME, stop * FRAME
    assert only_match(folder, original) == pytest.approx(expected, abs=FRAME)


def test_a_copy_with_a_variable_frame_rate_is_placed_by_its_times(recording, filmed):
    frames, original = recording
    kept = [number for number in range(150) if number % 11 != 5 and not 60 < number < 64]
    copy = filmed([frames[40 + number] for number in kept], stamps=kept)
    assert only_match(copy, original) == pytest.approx((0, 6, 1.6, 7.6), abs=2 * FRAME)


def test_fast_motion_is_found_trimmed_and_thinned_out(filmed):
    frames = drifting(100)
    original = filmed(frames)
    cut = filmed(mirrored(resized(frames[13:43], 96, 64)))
    assert (0.52, 1.72) in [pytest.approx(match[4:]) for match in find_matches([cut], [original])]
    assert only_match(filmed(frames[::5], rate=5), original) == pytest.approx((0, 4, 0, 4))


def test_cuts_match_where_they_overlap_and_not_where_they_meet(recording, filmed):
    frames, _ = recording
    cuts = [filmed(frames[first:stop]) for first, stop in [(0, 100), (100, 200), (173, 300)]]
    assert list(find_matches(cuts)) == [pytest.approx((1, 2, 2.92, 4, 0, 1.08))]


def test_each_piece_of_an_edited_video_is_found_with_its_ends(recording, filmed):
    frames, original = recording
    edited = filmed(take(50, 1) + frames[200:260] + take(40, 2) + frames[30:105] + take(30, 3))
    assert [match[2:] for match in find_matches([edited], [original])] == [
        pytest.approx(times, abs=2 * FRAME) for times in [(2, 4.4, 8, 10.4), (6, 9, 1.2, 4.2)]
    ]


def test_a_replaced_stretch_splits_a_match(recording, filmed):
    frames, original = recording
    edited = filmed(frames[:140] + drifting(20, 96, 128) + frames[160:])
    assert [match[4:] for match in find_matches([edited], [original])] == [
        pytest.approx(times, abs=2 * FRAME) for times in [(0, 5.6), (6.4, 12)]
    ]


@pytest.mark.parametrize("fps", [2, 0.5, 1 / 60])
def test_cuts_of_a_time_lapse_match(fps):
    signal = 30 * smooth_walk(200, seed=0)
    cuts = of_signal(signal[:120], "a", fps), of_signal(signal[77:], "b", fps)
    assert only_match(*cuts) == pytest.approx(np.array([77, 120, 0, 43]) / fps)


def test_a_match_reaches_through_idle_footage(filmed):
    action = take(40, seed=4)
    frames = with_sensor_noise(action[:1] * 250 + action + action[-1:] * 200, seed=0)
    assert only_match(filmed(frames[20:], 28), filmed(frames[:-30])) == pytest.approx((0, 17.6, 0.8, 18.4))


def test_slight_motion_is_enough_and_is_still_told_apart(filmed):
    one, other = (take(100, seed, size=2, roaming=2) for seed in (5, 6))
    videos = [filmed(one), filmed(other), filmed(one, 26)]
    assert [match[:2] for match in find_matches(videos)] == [(0, 2)]


def test_other_takes_before_one_camera_do_not_match(filmed):
    assert list(find_matches([filmed(take(50, seed)) for seed in range(10, 22)])) == []


def test_the_same_motion_in_another_scene_does_not_match(filmed):
    scenes = [ROOM, ROOM.transpose(Image.Transpose.FLIP_TOP_BOTTOM), Image.new("RGB", ROOM.size, "grey")]
    assert list(find_matches([filmed(take(50, 7, scene=scene)) for scene in scenes])) == []


def test_generated_clips_that_move_alike_do_not_match(filmed):
    rng = np.random.default_rng(0)
    videos = [filmed(list(moving_shape(motion, rng)), rate=FPS) for motion in list(MOTIONS) * 6]
    videos += [filmed(drifting(30, seed=seed)) for seed in range(8)]
    assert list(find_matches(videos)) == []


def clock(frame, number, start):
    picture = Image.fromarray(frame)
    ImageDraw.Draw(picture).text((4, 4), f"12:{start:02}:{number // 25:02}", "white")
    return np.asarray(picture)


def lamp(frame, number, start):
    frame = frame.copy()
    frame[20:28, 30:38] = 255 * ((number + start) // 6 % 2)
    return frame


IDLE = {
    "nothing": lambda frame, number, start: frame,
    "black": lambda frame, number, start: frame * 0,
    "flicker": lambda frame, number, start: frame * (1 + 0.1 * np.sin(0.7 * number + start)),
    "a clock": clock,
    "a blinking lamp": lamp,
}


@pytest.mark.parametrize("kind", IDLE)
def test_idle_stretches_of_one_camera_do_not_match(filmed, kind):
    stretches = [[IDLE[kind](np.asarray(ROOM), number, start) for number in range(100)] for start in range(4)]
    videos = [filmed(with_sensor_noise(frames, seed)) for seed, frames in enumerate(stretches)]
    assert list(find_matches(videos)) == []


def test_a_shared_title_is_no_shared_footage(filmed):
    title = Image.new("RGB", ROOM.size)
    ImageDraw.Draw(title).text((20, 30), "My Lab", "white", font_size=28)
    fade = np.interp(range(65), [10, 25, 50, 64], [0, 1, 1, 0])
    opening = [(np.asarray(title) * level).astype(np.uint8) for level in fade]
    assert list(find_matches([filmed(opening + take(40, seed)) for seed in range(30, 34)])) == []


def test_a_few_shared_title_cards_are_no_shared_footage(filmed):
    cards = [drifting(1, 96, 128, seed)[0] // (1 + seed) for seed in range(4)]
    opening = [card for card in cards for _ in range(15)]
    assert list(find_matches([filmed(opening + take(20, seed)) for seed in (30, 31)])) == []


def test_equal_digests_match_whole_even_without_motion():
    still, other = of_signal(np.zeros((50, CHANNELS)), "a"), of_signal(np.zeros((50, CHANNELS)), "b")
    slower = of_signal(np.zeros((50, CHANNELS)), "a", fps=10)
    assert list(find_matches([still, other, slower])) == [Match(0, 2, 0, 2, 0, 5)]
    assert list(find_matches([other, slower], [still, still])) == [Match(1, n, 0, 5, 0, 2) for n in (0, 1)]
    assert list(find_matches([])) == list(find_matches([still], [])) == list(find_matches([still])) == []


@given(
    st.lists(st.tuples(st.integers(0, 400), st.integers(1, 200)), min_size=2, max_size=5), st.integers(0, 99)
)
def test_cuts_of_one_recording_match_exactly_where_they_overlap(cuts, seed):
    signal, rng = 30 * smooth_walk(600, seed), np.random.default_rng(seed)
    videos = [
        of_signal(signal[first : first + count] + rng.normal(0, 1, (count, CHANNELS)), number)
        for number, (first, count) in enumerate(cuts)
    ]
    matches = list(find_matches(videos))
    for one, other in combinations(range(len(cuts)), 2):
        (first, count), (other_first, other_count) = cuts[one], cuts[other]
        start, stop = max(first, other_first), min(first + count, other_first + other_count)
        found = [match[2:] for match in matches if match[:2] == (one, other)]
        expected = np.array([start - first, stop - first, start - other_first, stop - other_first]) * FRAME
        if stop <= start:
            assert found == []
        elif found or stop - start >= 25:
            assert found == [pytest.approx(tuple(expected), abs=1.01 * FRAME)]


def test_a_second_is_found_in_an_hour_and_so_is_its_repeat():
    signal = 30 * smooth_walk(90_000, seed=0)
    signal[80_000:80_100] = signal[12_300:12_400]
    matches = find_matches([of_signal(signal[12_345:12_370], "clip")], [of_signal(signal, "recording")])
    assert [match[4:] for match in matches] == [
        pytest.approx((493.8, 494.8)),
        pytest.approx((3201.8, 3202.8)),
    ]


def copies_of_one_video(count):
    signal, rng = 30 * smooth_walk(50, seed=0), np.random.default_rng(0)
    return [of_signal(signal + rng.normal(0, 1, signal.shape), number) for number in range(count)]


def test_a_query_is_matched_with_each_of_many_copies():
    query, *references = copies_of_one_video(101)
    assert sorted(match.reference for match in find_matches([query], references)) == list(range(100))
    assert sorted(match[:2] for match in find_matches(references[:20])) == list(combinations(range(20), 2))


def test_the_work_for_a_video_does_not_grow_with_the_number_of_its_copies(monkeypatch):
    tried = []
    monkeypatch.setattr(matching, "align", lambda *arguments: tried.append(1))
    references = copies_of_one_video(2000)
    list(find_matches([of_signal(references[0].signal(), "query")], references))
    assert 100 < len(tried) <= 256


def test_real_copies_are_found_but_not_other_people_before_the_same_camera(filmed):
    paths = sorted(shared("data/weizmann").rglob("*.avi"))
    originals = [fingerprint_of(Video(path)) for path in paths]
    assert list(find_matches(originals)) == []
    chosen = [number for number, path in enumerate(paths) if path.name.startswith("eli")]
    videos = [Video(paths[number]) for number in chosen]
    copies = [filmed(mirrored(video.pixels(range(3, len(video)), (96, 128))), 28) for video in videos]
    assert sorted(match[:2] for match in find_matches(copies, originals)) == list(enumerate(chosen))
