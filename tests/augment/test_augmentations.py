import numpy as np
import pytest
import torch

from kinema.augment.mixing import mix
from kinema.augment.normalise import Normalise
from kinema.augment.per_clip import change_colours, hide_parts
from kinema.config.clip import InputSettings
from kinema.config.training import AugmentSettings
from support import drifting

MOVING = torch.from_numpy(np.stack(drifting(4, 32, 32))).permute(0, 3, 1, 2)
STILL = MOVING[:1].expand(4, -1, -1, -1)
MEAN, STD = (0.4, 0.4, 0.4), (0.2, 0.2, 0.2)


def changed(clip, seed, **options):
    settings, rng = AugmentSettings(**options), np.random.default_rng(seed)
    return hide_parts(change_colours(clip, settings, rng), settings, MEAN, STD, rng)


@pytest.mark.parametrize(
    "options",
    [
        {"color_jitter": 0.4},
        {"randaugment": "standard"},
        {"randaugment": "strong"},
        {"augmix": True},
        {"cutout": 0.5},
        {"color_jitter": 0.4, "randaugment": "strong", "augmix": True, "cutout": 0.5},
    ],
    ids=str,
)
def test_one_draw_serves_all_frames(options):
    before = STILL.clone()
    results = [changed(STILL, seed, **options) for seed in range(40)]
    for result in results:
        assert (result.shape, result.dtype) == (STILL.shape, torch.uint8)
        assert (result.int() - result[:1]).abs().max() <= 1
    assert sum(not torch.equal(result, STILL) for result in results) > 30
    assert torch.equal(changed(STILL, 3, **options), results[3])
    assert torch.equal(STILL, before)


def test_colour_changes_measure_the_whole_clip():
    """A frame with one bright spot more must not be rescaled differently from its neighbours."""
    clip = (STILL // 2).clone()
    clip[1, :, 0, 0] = 255
    for seed in range(60):
        result = changed(clip, seed, randaugment="standard")
        assert (result[0] != result[1]).any(0).sum() <= 25


def test_erasing_fills_one_box_with_fresh_noise():
    result = changed(torch.zeros_like(STILL), 0, erasing=1)
    boxes = (result > 0).any(1)
    assert (boxes != boxes[0]).float().mean() < 0.01
    assert 0.02 <= boxes.float().mean() <= 0.35
    assert not torch.equal(result[0], result[1])
    assert result.permute(0, 2, 3, 1)[boxes].float().mean() == pytest.approx(0.4 * 255, abs=8)


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.8, 0), (0, 1), (0.8, 1)])
def test_labels_are_mixed_as_the_pixels_are(mixup, cutmix):
    clips, kinds = torch.arange(2.0).view(2, 1, 1, 1, 1).expand(2, 3, 3, 20, 20), set()
    for seed in range(20):
        mixed, targets = mix(clips, torch.eye(2), mixup, cutmix, np.random.default_rng(seed))
        torch.testing.assert_close(mixed.mean((1, 2, 3, 4)), targets[:, 1])
        assert torch.equal(mixed[:, 0], mixed[:, 2])
        kinds.add("cut" if set(mixed.unique().tolist()) <= {0, 1} else "blend")
    assert kinds == {kind for kind, alpha in [("blend", mixup), ("cut", cutmix)] if alpha}


def test_rgb_input_is_the_published_normalisation():
    mean, std = (
        torch.tensor(values).view(3, 1, 1) for values in [(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)]
    )
    torch.testing.assert_close(Normalise(InputSettings())(MOVING[None])[0], (MOVING / 255 - mean) / std)
    torch.testing.assert_close(
        Normalise(InputSettings(channels="bgr"))(MOVING[None])[0], (MOVING.flip(1) / 255 - mean) / std
    )


def test_motion_input_makes_dim_footage_look_like_bright_and_keeps_the_still_part():
    normalise = Normalise(InputSettings(input="motion"))
    assert (normalise(MOVING[None]) - normalise(MOVING[None] // 8)).abs().mean() < 0.05
    assert np.corrcoef(normalise(STILL[None]).flatten(), STILL.flatten())[0, 1] > 0.999
    assert normalise(torch.zeros_like(STILL)[None]).isfinite().all()
