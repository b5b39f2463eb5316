"""The CPU's faster ways against torch's own."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import kinema
from kinema.models.kernels import linear, volume_depthwise


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    slope = torch.randn_like(ours)
    gradients = [torch.autograd.grad(result, inputs, slope) for result in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@given(st.sampled_from([3, 5]), st.sampled_from([1, 2, 4]), st.tuples(*[st.integers(1, 7)] * 4))
def test_depthwise_convolution(kernel, stride, shape):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in [(*shape, 16), (16, 1, *[kernel] * 3), (16,)]]
    grid, weight, bias = inputs
    plain = F.conv3d(grid.movedim(-1, 1), weight, bias, (1, stride, stride), kernel // 2, 1, 16).movedim(
        1, -1
    )
    assert_same_with_gradients(volume_depthwise(*inputs, stride), plain, inputs)


def test_linear():
    inputs = [torch.randn(size, requires_grad=True) for size in [(2, 3, 10, 11, 8), (5, 8), (5,)]]
    assert_same_with_gradients(linear(*inputs), F.linear(*inputs), inputs)


def test_bfloat16_stays_near_float32():
    for name in ("geodeformer_xs", "uniformer_s", "tsm_r18"):
        torch.manual_seed(0)
        model, clips = kinema.create_model(name, 10, frames=4, size=64).eval(), torch.randn(2, 4, 3, 64, 64)
        exact = model(clips)
        with torch.autocast("cpu", torch.bfloat16):
            assert (model(clips) - exact).abs().max() < 0.05 * exact.abs().max()
