"""One walk over the model list."""

import pytest
import torch
from torch.nn import functional as F

import kinema
from kinema.acceleration import optimize
from kinema.models import BUILT_IN
from support import shared

pytestmark = pytest.mark.usefixtures("tiny_encoders")
FAMILIES = [
    "tsn_r18",
    "tsm_r18",
    "tanet_r50",
    "tea_r50",
    "tdn_r50",
    "slowonly_r50",
    "uniformer_s",
    "geodeformer_xs",
]


def small(name, classes=3, **options):
    torch.manual_seed(0)
    return kinema.create_model(
        name, classes, **{"frames": 4, "size": 32, "dropout": 0, "drop_path": 0} | options
    )


def random_clips(name, batch=2, frames=4, size=32):
    return torch.randn(batch, frames * (5 if name == "tdn_r50" else 1), 3, size, size)


@pytest.mark.parametrize("name", BUILT_IN)
def test_model_learns_saves_and_keeps_clips_apart(name, tmp_path):
    # Under the class-token head, nothing reads the positions of the last block's grid; and below 64 pixels
    # that grid is one place, whose position is no information.
    options = {"head": "mean", "size": 64} if "mvit" in name or "geo" in name else {}
    model, clips = small(name, **options), random_clips(name, size=options.get("size", 32))
    before = {key: parameter.clone() for key, parameter in model.named_parameters()}
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, eps=1e-20, fused=True)
    for _ in range(3):
        optimiser.zero_grad()
        F.cross_entropy(optimize(model)(clips), torch.tensor([0, 1])).backward()
        optimiser.step()
    assert [key for key, parameter in model.named_parameters() if torch.equal(parameter, before[key])] == []

    torch.save(model.state_dict(), tmp_path / "weights.pth")
    loaded = small(name, **options)
    kinema.load_weights(loaded, tmp_path / "weights.pth")
    with torch.no_grad():
        logits = model.eval()(clips)
        assert logits.shape == (2, 3)
        assert torch.equal(loaded.eval()(clips), logits)
        noise = 1e-4 * logits.abs().max()
        assert (model(clips[1:]) - logits[1:]).abs().max() < noise
        channels_last = clips.permute(0, 1, 3, 4, 2).contiguous().permute(0, 1, 4, 2, 3)
        assert torch.equal(model(channels_last), logits)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_model_but_tsn_tells_a_clip_from_its_reverse(name):
    model, clip = small(name).double().eval(), random_clips(name, 1).double()
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if key.endswith("bn.weight"):
                parameter.fill_(1)  # SlowOnly's fresh blocks are switched off
        forward, backward = model(clip), model(clip.flip(1))
    assert ((forward - backward).abs().max() > 1e-9 * forward.abs().max()) == (not name.startswith("tsn"))


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("frames", "size"), [(3, 45), (6, 72)])
def test_other_frame_counts_and_sizes_run(name, frames, size):
    model = small(name, frames=frames, size=size)
    assert model(random_clips(name, 2, frames, size)).isfinite().all()


@pytest.mark.sweep
@pytest.mark.parametrize("name", [*FAMILIES, "mvitv2_xs"])
def test_each_family_fits_a_few_real_clips(name):
    count = 20 if name == "tdn_r50" else 4
    paths = [
        shared(f"data/weizmann/train/{action}/lena_{action}.avi")
        for action in ("jack", "walk", "bend", "run")
    ]
    clips = (
        torch.stack([kinema.Video(path).frames(range(0, 40, 40 // count), (32, 32)) for path in paths]) / 64
        - 2
    )
    model, labels = optimize(small(name, 4)), torch.arange(4)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3 if name.endswith("xs") else 2e-4, fused=True)
    for _ in range(150):
        optimiser.zero_grad()
        loss = F.cross_entropy(logits := model(clips), labels)
        if loss < 0.1:
            break
        loss.backward()
        optimiser.step()
    assert loss < 0.1
    assert torch.equal(logits.argmax(1), labels)


@pytest.mark.parametrize("name", ["tsm_r18", "geodeformer_xs"])
def test_checkpointing_changes_neither_gradients_nor_statistics(name):
    results, clips = [], random_clips(name)
    for checkpointing in (False, True):
        model = small(name, drop_path=0.3)
        model.checkpointing = checkpointing
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, kept=kept: kept.append(t.numel()) or t, lambda t: t
        ):
            loss = model(clips).square().sum()
        loss.backward()
        results.append(
            (sum(kept), [p.grad for p in model.parameters() if p.grad is not None], list(model.buffers()))
        )
    torch.testing.assert_close(results[0][1:], results[1][1:])
    assert results[1][0] < results[0][0] / 2


@pytest.mark.parametrize(
    "backbone", ["test_vit.r160_in1k", "test_convnext.r160_in1k", "test_efficientnet.r160_in1k"]
)
def test_a_timm_backbone_gives_the_mean_of_its_frames(backbone):
    model, clips = small("tsn_r50", backbone=backbone).eval(), random_clips("tsn")
    with torch.no_grad():
        expected = model.head(model.stages[0].image_model(clips.flatten(0, 1))).view(2, 4, 3).mean(1)
        torch.testing.assert_close(model(clips), expected)


def test_misuse_is_named():
    with pytest.raises(kinema.KinemaError, match="did you mean tsm_r50"):
        kinema.create_model("tsm_50")
    with pytest.raises(kinema.KinemaError, match="timm cannot build"):
        kinema.create_model("tsn_r50", backbone="no_such_net")
    with pytest.raises(kinema.KinemaError, match="under TSN"):
        kinema.create_model("tsm_r50", backbone="resnet18")
    with pytest.raises(ValueError, match=r"\(B, T, 3, H, W\)"):
        small("tsm_r18")(torch.zeros(1, 3, 4, 32, 32))
