import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from kinema.models.warp import warp


def grid(*shape):
    return torch.randn(
        *shape or (2, 4, 6, 8, 3), dtype=torch.float64, generator=torch.Generator().manual_seed(0)
    )


def per_frame(rows):
    return torch.tensor(rows, dtype=torch.float64).expand(2, 4, -1, -1)


def per_clip(rows):
    return torch.tensor(rows, dtype=torch.float64).expand(2, -1, -1)


def test_the_identity_is_exact():
    x = grid(1, 3, 7, 11, 2).float()
    assert torch.equal(warp(x, torch.eye(2, 3).expand(1, 3, 2, 3), torch.eye(3, 4)[None]), x)


def test_a_shift_reads_from_the_right_and_zero_outside():
    x = grid()
    expected = F.pad(x[:, :, :, 1:], (0, 0, 0, 1))
    torch.testing.assert_close(warp(x, per_frame([[1, 0, 2 / 8], [0, 1, 0]])), expected)


def test_a_zoom_halves_the_slope_of_a_ramp():
    ramp = (torch.arange(8.0).double() - 3.5).view(1, 1, 1, 8, 1).expand(2, 4, 6, 8, 1)
    torch.testing.assert_close(warp(ramp, per_frame([[0.5, 0, 0], [0, 0.5, 0]])), ramp / 2)


def test_time_can_be_reversed_and_both_warps_are_averaged():
    x, reverse = grid(), per_clip([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 0]])
    torch.testing.assert_close(warp(x, None, reverse), x.flip(1))
    torch.testing.assert_close(
        warp(x, per_frame([[-1, 0, 0], [0, 1, 0]]), reverse), (x.flip(3) + x.flip(1)) / 2
    )


def test_a_homography_divides_and_stays_finite():
    x = grid()
    halved = warp(x, per_frame([[0.5, 0, 0], [0, 0.5, 0]]))
    torch.testing.assert_close(warp(x, per_frame([[1, 0, 0], [0, 1, 0], [0, 0, 2]])), halved)
    assert warp(x, per_frame([[1, 0, 0], [0, 1, 0], [8, 0, 1]])).isfinite().all()


@given(st.integers(0, 1000), st.tuples(*[st.integers(1, 5)] * 3))
def test_it_equals_a_spatial_transformer(seed, shape):
    torch.manual_seed(seed)
    x = grid(2, *shape, 3)
    frame_theta = (torch.eye(2, 3) + 0.4 * torch.randn(2, shape[0], 2, 3)).double()
    clip_theta = (torch.eye(3, 4) + 0.4 * torch.randn(2, 3, 4)).double()
    images, volume = x.flatten(0, 1).movedim(-1, 1), x.movedim(-1, 1)
    flat = F.grid_sample(
        images, F.affine_grid(frame_theta.flatten(0, 1), images.shape, False), align_corners=False
    )
    deep = F.grid_sample(volume, F.affine_grid(clip_theta, volume.shape, False), align_corners=False)
    torch.testing.assert_close(
        warp(x, frame_theta, clip_theta), (flat.movedim(1, -1).view_as(x) + deep.movedim(1, -1)) / 2
    )


@pytest.mark.parametrize("projective", [False, True])
def test_gradients_away_from_the_identity(projective):
    torch.manual_seed(1)
    frame_theta = torch.eye(2 + projective, 3) + 0.15 * torch.randn(1, 2, 2 + projective, 3)
    clip_theta = torch.eye(3 + projective, 4) + 0.15 * torch.randn(1, 3 + projective, 4)
    inputs = [tensor.double().requires_grad_() for tensor in (grid(1, 2, 3, 4, 2), frame_theta, clip_theta)]
    assert torch.autograd.gradcheck(warp, inputs)


def test_coordinates_stay_float32_under_mixed_precision():
    x, theta = grid(1, 1, 2, 200, 2).bfloat16(), torch.tensor([[[[1, 0, 0.0137], [0, 1, 0]]]])
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(warp(x, theta), warp(x.float(), theta).bfloat16())
