from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kinema.config.clip import ClipSettings, Sampling
from kinema.preprocess.cropping import scoring_canvas, scoring_crops
from kinema.preprocess.sampling import FrameRange, View, choose_frames
from kinema.training.cropping import training_canvas, training_crop


def chosen(total, draw=None, fps=30, **settings):
    stretch = FrameRange(np.arange(total) / fps, total / fps)
    return choose_frames(stretch, ClipSettings(**settings), draw or View()).tolist()


def test_segments_follow_tsn():
    assert chosen(80) == [5, 15, 25, 35, 45, 55, 65, 75]
    assert chosen(80, View(1, 2)) == [0, 10, 20, 30, 40, 50, 60, 70]
    draws = np.array([chosen(85, np.random.default_rng(seed)) for seed in range(200)])
    assert (draws.min(0).tolist(), draws.max(0).tolist()) == (list(range(0, 80, 10)), list(range(9, 80, 10)))


def test_tdn_reads_five_consecutive_frames():
    assert chosen(24, segment=5, frames=2) == [5, 6, 7, 8, 9, 15, 16, 17, 18, 19]


def test_dense_and_kinetics_rules():
    assert chosen(300, View(9, 10), sampling="dense") == list(range(236, 300, 8))
    assert chosen(300, sampling="mvit", frames=16) == np.linspace(118, 181, 16).astype(int).tolist()
    assert chosen(300, View(4, 5), sampling="mvit", frames=16)[0] == 4 * (236 // 4)
    assert chosen(300, View(9, 10), sampling="slowonly", frame_step=8)[0] == 212
    assert np.ptp(chosen(300, fps=15, sampling="mvit", frames=16)) == 31
    assert np.ptp(chosen(300, fps=15, sampling="uniformer", frames=16)) == 63


def test_something_rules():
    assert chosen(41, sampling="mvit-segments", frames=4) == [5, 15, 25, 35]
    assert chosen(41, View(0, 3), sampling="uniformer-segments", frames=4) == [2, 12, 22, 32]


def test_a_window_covers_the_same_time_at_any_frame_rate():
    slow, fast = (np.array(chosen(4 * fps, fps=fps, sampling="window", span=2.0)) / fps for fps in (12, 60))
    assert slow == pytest.approx(fast, abs=1 / 12)
    assert chosen(8, sampling="window", span=5.0) == list(range(8))


@given(
    st.sampled_from(get_args(Sampling)),
    st.integers(1, 400),
    st.integers(1, 20),
    st.booleans(),
    st.integers(0, 9),
)
def test_every_rule_stays_within_any_video(sampling, total, frames, tdn, seed):
    settings = {"sampling": sampling, "frames": frames, "span": 1.0, "segment": 5 if tdn else 1}
    for draw in View(seed, 10), np.random.default_rng(seed):
        numbers = chosen(total, draw, **settings)
        assert len(numbers) == frames * (5 if tdn else 1)
        assert 0 <= min(numbers) <= max(numbers) < total
        assert tdn or sampling == "dense" or numbers == sorted(numbers)


def test_the_default_view_is_the_whole_frame_and_benchmarks_crop():
    assert scoring_canvas((240, 640), ClipSettings(size=112)) == (112, 112)
    settings = ClipSettings(fit="crop", full_side_crops=True)
    assert scoring_canvas((240, 320), settings) == (256, 341)
    columns = np.broadcast_to(np.arange(341), (1, 3, 256, 341))
    assert [(int(view[0, 0, 0, 0]), view.shape[-1]) for view in scoring_crops(columns, settings)] == [
        (59, 224)
    ]
    assert {(int(view[0, 0, 0, 0]), view.shape[-1]) for view in scoring_crops(columns, settings, 3)} == {
        (0, 256), (43, 256), (85, 256),
    }  # fmt: skip
    assert len(scoring_crops(columns, settings, 10)) == 10


@given(
    st.sampled_from(["none", "gentle", "multiscale", "jitter", "inverse-jitter", "resized"]),
    st.sampled_from(["whole", "crop"]),
    st.tuples(st.integers(2, 2000), st.integers(2, 2000)),
)
def test_every_training_crop_has_the_models_size(crop, fit, picture):
    settings = ClipSettings(size=32, fit=fit)
    clip = torch.zeros(2, 3, *training_canvas(picture, settings, crop), dtype=torch.uint8)
    assert training_crop(clip, settings, crop, np.random.default_rng(0)).shape == (2, 3, 32, 32)
