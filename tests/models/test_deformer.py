"""Every row of GeoDeformer's table of variants. Each test fails if its setting is ignored."""

import pytest
import torch

import kinema
from kinema.models.warp import warp


def geodeformer(size=32, head="token", **deformer):
    torch.manual_seed(0)
    return kinema.create_model("geodeformer_xs", 3, frames=4, size=size, head=head, deformer=deformer).eval()


def stirred(module):
    """As after training: θ is no longer the identity."""
    for name, parameter in module.named_parameters():
        if "offset" in name:
            torch.nn.init.normal_(parameter, std=0.3 if name.endswith("weight") else 0.1)
    return module


def block(**options):
    torch.manual_seed(0)
    return stirred(kinema.Deformer(8, width=32, **options)), torch.randn(2, 4, 6, 6, 8)


def test_it_warps_block_0_both_ways_by_default():
    assert list(geodeformer().deformers) == ["0"]
    deformer, grid = block()
    frame_theta, clip_theta = deformer.thetas(grid)
    assert (frame_theta.shape, clip_theta.shape) == ((2, 4, 2, 3), (2, 3, 4))
    torch.testing.assert_close(deformer(grid), (warp(grid, frame_theta) + warp(grid, None, clip_theta)) / 2)


@pytest.mark.parametrize(("kind", "present"), [("spatial", [True, False]), ("temporal", [False, True])])
def test_one_warp_alone_is_not_averaged(kind, present):
    deformer, grid = (
        stirred(geodeformer(warp=kind, attention=False)).deformers["0"],
        torch.randn(1, 2, 8, 8, 32),
    )
    thetas = deformer.thetas(grid)
    assert [theta is not None for theta in thetas] == present
    torch.testing.assert_close(deformer(grid), warp(grid, *thetas))


@pytest.mark.parametrize(
    ("transform", "free"), [("focusing", [4, 6]), ("affine", [6, 12]), ("homography", [8, 15])]
)
def test_each_transform_moves_its_own_entries(transform, free):
    deformer = stirred(geodeformer(transform=transform, attention=False)).deformers["0"]
    frame_theta, clip_theta = deformer.thetas(torch.randn(1, 2, 8, 8, 32))
    moved = [theta != torch.eye(*theta.shape) for theta in (frame_theta[0, 0], clip_theta[0])]
    assert [int(entries.sum()) for entries in moved] == free
    if transform == "focusing":
        assert moved[0].tolist() == [[True, False, True], [False, True, True]]


def test_the_predictor_reads_the_attention_matrix_unless_told_not_to():
    seen = []
    for model in (stirred(geodeformer()), stirred(geodeformer(attention=False))):
        model.deformers["0"].register_forward_pre_hook(lambda module, inputs: seen.append((module, *inputs)))
        model(torch.randn(1, 4, 3, 32, 32))
    (deformer, grid, attention), (_, _, none) = seen
    assert none is None
    assert attention.shape == (1, 2, 8, 8, 2, 2, 2)
    assert 0 < attention.sum((4, 5, 6)).min() < attention.sum((4, 5, 6)).max() < 1  # less the class token
    assert not torch.allclose(deformer.thetas(grid, attention)[0], deformer.thetas(grid, attention * 2)[0])


@pytest.mark.parametrize("attends", [True, False])
def test_frames_inform_each_other_only_through_temporal_attention(attends):
    deformer = stirred(geodeformer(temporal_attention=attends, attention=False)).deformers["0"]
    grid = torch.randn(1, 2, 8, 8, 32)
    other = torch.cat([grid[:, :1], 3 * grid[:, 1:]], 1)
    assert (
        torch.allclose(deformer.thetas(grid)[0][:, 0], deformer.thetas(other)[0][:, 0], atol=1e-6) != attends
    )


@pytest.mark.parametrize("convolution", ["separable", "dense"])
def test_the_clip_vector_is_that_of_the_mean_frame(convolution):
    deformer, grid = block(convolution=convolution, temporal_attention=False)
    torch.testing.assert_close(deformer.thetas(grid)[1], deformer.thetas(grid.mean(1, keepdim=True))[1])


def test_dense_convolutions_have_full_kernels():
    shapes = {tuple(p.shape) for p in geodeformer(convolution="dense").deformers.parameters()}
    assert {(256, 40, 3, 3), (64, 256, 3, 3)} <= shapes
    assert (256, 40, 3, 3) not in {tuple(p.shape) for p in geodeformer().deformers.parameters()}


@pytest.mark.parametrize("after", [[1], [3], [0, 1, 2]])
def test_each_listed_block_is_followed_by_a_warp_that_counts(after):
    model, clips = geodeformer(after=after), torch.randn(1, 4, 3, 32, 32)
    assert list(model.deformers) == list(map(str, after))
    for deformer in model.deformers.values():
        before = model(clips)
        stirred(deformer)
        assert not torch.allclose(model(clips), before, atol=1e-6)


def test_a_warp_after_the_last_block_needs_the_mean_head():
    with pytest.raises(kinema.KinemaError, match="class token"):
        geodeformer(after=[4])
    with pytest.raises(kinema.KinemaError, match="0 to 4"):
        geodeformer(after=[5])
    model, clips = geodeformer(head="mean", after=[4]), torch.randn(1, 4, 3, 32, 32)
    assert not torch.allclose(model(clips), stirred(model)(clips), atol=1e-6)


def test_the_heads_differ():
    clips = torch.randn(1, 4, 3, 32, 32)
    assert not torch.allclose(geodeformer()(clips), geodeformer(head="mean")(clips), atol=1e-3)


@pytest.mark.parametrize(
    "name", ["tsm_r18", "tea_r50", "tdn_r50", "slowonly_r50", "uniformer_s", "mvitv2_xs"]
)
def test_a_fresh_deformer_after_any_stage_changes_nothing_until_it_learns(name):
    plain = kinema.create_model(name, 3, frames=4, size=64).eval()
    deformed = kinema.create_model(name, 3, frames=4, size=64, deformer={"after": [0, 1, 2, 3]}).eval()
    kinema.load_weights(deformed, plain.state_dict())
    clips = torch.randn(1, 20 if name == "tdn_r50" else 4, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(deformed(clips), plain(clips))
        assert not torch.equal(stirred(deformed)(clips), plain(clips))


@pytest.mark.parametrize("convolution", ["separable", "dense"])
def test_weights_move_to_another_clip_size(convolution):
    source, target = stirred(geodeformer(convolution=convolution)), geodeformer(64, convolution=convolution)
    kinema.load_weights(target, source.state_dict())
    grid = torch.randn(1, 2, 8, 8, 32)
    if convolution == "dense":  # even attention means the same over 8 keys as over 32
        few, many = torch.full((1, 2, 8, 8, 2, 2, 2), 1 / 8), torch.full((1, 2, 8, 8, 2, 4, 4), 1 / 32)
        torch.testing.assert_close(
            target.deformers["0"].thetas(grid, many), source.deformers["0"].thetas(grid, few)
        )
    assert target(torch.randn(1, 4, 3, 64, 64)).isfinite().all()
    assert source(torch.randn(1, 4, 3, 64, 64)).isfinite().all()
