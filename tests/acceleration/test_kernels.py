"""The CPU's faster ways against torch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import kinema
from kinema.acceleration import optimize
from kinema.acceleration.depthwise import depthwise
from kinema.acceleration.kernels import linear, unfused_attention
from kinema.models.grids import on_frames
from kinema.models.layers import ConvNorm
from kinema.models.tsm import TemporalShift


def assert_same_with_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradient = torch.randn_like(ours)
    gradients = [torch.autograd.grad(result, inputs, gradient) for result in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@given(st.sampled_from([3, 5]), st.sampled_from([1, 2, 4]), st.tuples(*[st.integers(1, 7)] * 4))
def test_depthwise_convolution(kernel, stride, shape):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in [(*shape, 16), (16, 1, *[kernel] * 3), (16,)]]
    grid, weight, bias = inputs
    plain = F.conv3d(grid.movedim(-1, 1), weight, bias, (1, stride, stride), kernel // 2, 1, 16).movedim(
        1, -1
    )
    assert_same_with_gradients(
        depthwise(grid.movedim(-1, 1), weight, bias, stride).movedim(1, -1), plain, inputs
    )


@given(st.sampled_from([1, 2]), st.tuples(*[st.integers(1, 7)] * 4))
def test_depthwise_convolution_of_frames(stride, shape):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in [(*shape, 16), (16, 1, 3, 3), (16,)]]
    grid, weight, bias = inputs
    plain = F.conv3d(grid.movedim(-1, 1), weight[:, :, None], bias, (1, stride, stride), (0, 1, 1), 1, 16)
    ours = on_frames(lambda images: depthwise(images, weight, bias, stride), grid)
    assert_same_with_gradients(ours, plain.movedim(1, -1), inputs)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("kernel", [1, 3, (3, 1)])
def test_wide_convolutions_in_bfloat16(kernel, stride, training):
    layer = ConvNorm(256, 1024, kernel, stride, relu=False, bias=not training).train(training)
    grid = torch.randn(2, 3, 5, 4, 256, requires_grad=True)
    exact = layer(grid)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = optimize(layer)(grid).float()
    inputs, gradient = [grid, *layer.parameters()], torch.randn_like(exact)
    for ours, theirs in zip(*(torch.autograd.grad(y, inputs, gradient) for y in (mixed, exact)), strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


@given(
    st.sampled_from([(3, 1), 3]),
    st.sampled_from([6, 26, 32]),
    st.booleans(),
    st.tuples(*[st.integers(2, 5)] * 4),
)
def test_a_convolution_with_its_norm(kernel, channels, with_shortcut, shape):
    torch.manual_seed(0)
    layer, grid = ConvNorm(8, channels, kernel), torch.randn(*shape, 8, requires_grad=True)
    shortcut = torch.randn(*shape, channels) * with_shortcut
    plain = layer.bn(layer.conv(grid.flatten(0, 1).movedim(-1, 1))).movedim(1, -1).view_as(shortcut)
    ours = optimize(layer)(grid, shortcut if with_shortcut else None)
    assert_same_with_gradients(ours, F.relu(plain + shortcut), [grid, *layer.parameters()])


def test_linear():
    inputs = [torch.randn(size, requires_grad=True) for size in [(2, 3, 10, 11, 8), (5, 8), (5,)]]
    assert_same_with_gradients(linear(*inputs), F.linear(*inputs), inputs)


def test_bfloat16_stays_near_float32():
    for name in ("geodeformer_xs", "uniformer_s", "tsm_r18"):
        torch.manual_seed(0)
        model, clips = kinema.create_model(name, 10, frames=4, size=64).eval(), torch.randn(2, 4, 3, 64, 64)
        exact = model(clips)
        for learning in (True, False):
            with torch.autocast("cpu", torch.bfloat16), torch.set_grad_enabled(learning):
                assert (optimize(model)(clips) - exact).abs().max() < 0.05 * exact.abs().max()


def test_tanets_filter_has_the_gradients_of_its_formula():
    module = kinema.create_model("tanet_r50", frames=4).blocks[0][0].after
    grid = torch.randn(2, 4, 3, 5, 64, requires_grad=True)
    ours = optimize(module)(grid)
    assert_same_with_gradients(ours, module(grid), [grid, *module.parameters()])


def test_the_shift_has_the_gradient_of_its_definition():
    grid = torch.randn(2, 3, 1, 2, 16, requires_grad=True)
    assert_same_with_gradients(optimize(TemporalShift())(grid), TemporalShift()(grid), [grid])


@pytest.mark.parametrize("most", [1, 4 * 25, 2**24])
def test_unfused_attention_is_the_same_in_pieces(most, monkeypatch):
    monkeypatch.setattr("kinema.acceleration.kernels._MOST_PROBABILITIES", most)
    q, k, v = torch.randn(3, 2, 3, 5, 8)
    torch.testing.assert_close(
        unfused_attention(q, k, v), torch.nn.functional.scaled_dot_product_attention(q, k, v)
    )
