import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kinema

WORKED = torch.arange(1.0, 7).view(1, 2, 3, 1, 1)


def by_the_formula(clips, lam, step):
    """Plane by plane, as the definition reads."""
    batch, frames, channels = clips.shape[:3]
    ghost = torch.empty(clips.shape)
    for clip in range(batch):
        row = [clips[clip, frame, channel] for frame in range(frames) for channel in range(channels)]
        for place, plane in enumerate(row):
            moved = row[(place + step) % len(row)]
            ghost[clip, place // channels, place % channels] = lam[clip] * plane + (1 - lam[clip]) * moved
    return ghost


def test_the_worked_case():
    lam = torch.tensor([0.75])
    assert kinema.ghost_motion(WORKED, lam).flatten().tolist() == [1.25, 2.25, 3.25, 4.25, 5.25, 4.75]
    assert kinema.ghost_motion(WORKED, lam, step=-1).flatten().tolist() == [
        2.25,
        1.75,
        2.75,
        3.75,
        4.75,
        5.75,
    ]


@given(
    st.integers(1, 3), st.integers(1, 5), st.integers(1, 5), st.integers(-7, 7), st.booleans(), st.booleans()
)
def test_it_follows_the_formula_and_keeps_the_layout(batch, frames, channels, step, channels_last, tracked):
    clips = torch.randn(batch, frames, 2, 3, channels).movedim(-1, 2)
    clips, lam = (clips if channels_last else clips.contiguous()).requires_grad_(tracked), torch.rand(batch)
    before = clips.clone()
    ghost = kinema.ghost_motion(clips, lam, step)
    torch.testing.assert_close(ghost, by_the_formula(clips, lam, step))
    assert ghost.stride() == clips.stride()
    assert torch.equal(clips, before)
    assert ghost.requires_grad == tracked


def moved(**settings):
    ghost = kinema.GhostMotion(1, interpolate=False, **settings)
    return {tuple(ghost(WORKED).flatten().int().tolist()) for _ in range(30)}


def test_the_variants_move_the_planes_as_defined():
    assert moved() == {(2, 3, 4, 5, 6, 1), (6, 1, 2, 3, 4, 5)}
    assert moved(direction="forward") == {(2, 3, 4, 5, 6, 1)}
    assert moved(step=2) == {(3, 4, 5, 6, 1, 2), (5, 6, 1, 2, 3, 4)}
    assert moved(variant="exchange") == {(4, 2, 3, 1, 5, 6), (1, 2, 6, 4, 5, 3)}


@pytest.mark.parametrize("alpha", [0.5, 1, 2])
def test_lambda_is_beta_for_each_clip_and_the_rest_is_drawn_per_batch(alpha):
    ghost, rng = kinema.GhostMotion(0.2, alpha=alpha), np.random.default_rng(0)
    draws = [draw for _ in range(3000) if (draw := ghost.draw(8, rng))]
    assert len(draws) / 3000 == pytest.approx(0.2, abs=0.03)
    assert np.mean([draw.step for draw in draws]) == pytest.approx(0, abs=0.15)
    assert np.mean([draw.lam.var() for draw in draws]) == pytest.approx(1 / (8 * alpha + 4), rel=0.06)


def test_it_does_nothing_in_eval_mode_and_refuses_raw_pixels():
    assert kinema.GhostMotion(1).eval()(WORKED) is WORKED
    with pytest.raises(ValueError, match="normalised"):
        kinema.ghost_motion(WORKED.byte(), torch.ones(1))
    with pytest.raises(ValueError, match="probability"):
        kinema.GhostMotion(probability=2)
