"""What lies behind one prediction: each frame's own vote, the deformer's warps, and a heat map."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.acceleration import optimize
from kinema.augment.ghost import ghost_motion
from kinema.augment.normalise import Normalise
from kinema.models.base import VideoModel
from kinema.models.maps import box_blur
from kinema.models.warp import warp
from kinema.runs.metadata import ModelMetadata

_GHOST_LAMBDA = 0.5
_FINE_ENOUGH = 7  # positions across; a coarser map says little about where


class Explanation(NamedTuple):
    """Here frames are uint8 (T, 3, H, W), and votes are each frame's predicted class number."""

    frames: Tensor
    votes: list[int]
    ghost_frames: Tensor
    ghost_votes: list[int]
    warped: dict[str, Tensor]
    """The warped frames are listed by the block or stage that the deformer follows."""
    heat: Tensor
    """The heat map has shape (T, H, W) and runs from 0 to 1."""


def explain_clip(model: VideoModel, metadata: ModelMetadata, clip: Tensor, target: int) -> Explanation:
    """Explains the class `target` in a uint8 clip (T, 3, H, W). `model` is in eval mode on the CPU."""
    model = optimize(model)
    shown = slice(metadata.clip.segment // 2, None, metadata.clip.segment)  # each segment's middle frame
    frames, inputs, lam = clip[shown], Normalise(metadata.clip)(clip[None]), torch.tensor([_GHOST_LAMBDA])
    with torch.no_grad():
        votes, ghost_votes = (
            _votes(model, seen, len(frames)) for seen in (inputs, ghost_motion(inputs, lam))
        )
        warped = _warped(model, inputs, frames)
    ghost_frames = ghost_motion(clip[None].float(), lam)[0, shown].round().byte()
    heat = F.interpolate(
        _grad_cam(model, inputs, target)[None], (len(frames), *frames.shape[2:]), mode="trilinear"
    )
    return Explanation(
        frames, votes, ghost_frames, ghost_votes, warped, heat[0, 0] / heat.max().clamp(min=1e-30)
    )


def _spread(steps: Tensor, frames: int) -> Tensor:
    """Repeats the steps to one a frame, since a model that strides over time has fewer."""
    return steps[torch.arange(frames) * len(steps) // frames]


def _votes(model: VideoModel, inputs: Tensor, frames: int) -> list[int]:
    return _spread(model.step_logits(inputs)[0], frames).argmax(1).tolist()


def _warped(model: VideoModel, inputs: Tensor, frames: Tensor) -> dict[str, Tensor]:
    pixels, warped = frames.permute(0, 2, 3, 1)[None].float(), {}
    for stage, deformer in model.deformers.items():
        seen: list[tuple[Tensor, ...]] = []
        with deformer.register_forward_pre_hook(lambda _, arguments, seen=seen: seen.append(arguments)):
            model(inputs)
        frame_theta, clip_theta = deformer.thetas(*seen[0])  # type: ignore[operator]
        thetas = (
            (None, clip_theta) if frame_theta is None else (_spread(frame_theta[0], len(frames))[None], None)
        )
        warped[stage] = warp(pixels, *thetas)[0].permute(0, 3, 1, 2).round().clamp(0, 255).byte()
    return warped


def _grad_cam(model: VideoModel, inputs: Tensor, target: int) -> Tensor:
    """Returns Grad-CAM (1, steps, h, w) summed over the stages, as the last ones may say little of where.

    A position counts by how it differs from its frame's mean, since a layer norm ignores what all share.
    """
    grids: list[Tensor] = []
    inputs = inputs.clone().requires_grad_()

    def hook(stage: int, grid: Tensor) -> Tensor:
        grids.append(grid)
        return grid

    with torch.enable_grad():
        logits = model.frame_logits(inputs, hook).mean(1)[0]
        # Against the other classes: raising all logits alike changes no prediction.
        score = logits[target] - (logits.mean() if len(logits) > 1 else 0)
        *gradients, at_input = torch.autograd.grad(score, [*grids, inputs], allow_unused=True)
    # Under a class token nothing reads the last grid, so it has no gradient.
    maps = [
        ((grid.detach() - grid.detach().mean((2, 3), keepdim=True)) * gradient.mean((2, 3), keepdim=True))
        .sum(-1)
        .relu()
        for grid, gradient in zip(grids, gradients, strict=True)
        if gradient is not None and gradient.any()
    ]
    if not maps:  # the model has no stages, or one alone under a class token
        # Against a blurred clip and not a black one, in which a dark actor would count for nothing.
        detail = inputs.detach() - box_blur(inputs.detach(), inputs.shape[-1] // 4)
        return F.avg_pool2d((detail * at_input).sum(2).abs(), max(1, inputs.shape[-1] // 14))
    maps = [found for found in maps if found.shape[-1] >= _FINE_ENOUGH] or maps[:1]
    return torch.stack([F.interpolate(found, maps[0].shape[-2:], mode="bilinear") for found in maps]).sum(0)
