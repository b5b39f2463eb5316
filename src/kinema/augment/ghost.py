"""Ghost Motion: blend a clip with itself moved by one colour plane.

From "Probing into Overfitting for Video Recognition"; docs/methods.md has the definition.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kinema.config.training import GhostSettings


def ghost_motion(clips: Tensor, lam: Tensor, step: int = 1, *, exchange: bool = False) -> Tensor:
    """Returns `lam·x + (1 − lam)·x'` for clips (B, T, C, H, W) and lam (B,), in the clips' memory order.

    x' is each clip's row of planes R0 G0 B0 R1 ... moved by `step` places, wrapping round; a negative step
    is backward. With `exchange`, the planes that land in a frame keep their own colour's place.
    """
    if clips.ndim != 5 or not clips.is_floating_point():
        raise ValueError(
            f"clips must be normalised floats (B, T, C, H, W), not {clips.dtype} {tuple(clips.shape)}"
        )
    lam = torch.as_tensor(lam).to(clips.device, clips.dtype, non_blocking=True)
    if lam.shape != clips.shape[:1]:
        raise ValueError(f"lam must have shape ({len(clips)},), not {tuple(lam.shape)}")
    lam = lam.view(-1, 1, 1, 1, 1)
    frames, channels = clips.shape[1:3]
    whole, part = divmod(step, channels)
    planes = [
        (slice(part, channels), slice(0, channels - part), whole),
        (slice(0, part), slice(channels - part, channels), whole + 1),
    ]
    tracked = torch.is_grad_enabled() and (clips.requires_grad or lam.requires_grad)
    ghost = torch.empty_like(clips)
    for source, target, later in planes:
        target = source if exchange else target
        later %= frames
        for now, then in (
            (slice(0, frames - later), slice(later, frames)),
            (slice(frames - later, frames), slice(0, later)),
        ):
            moved, original = clips[:, then, source], clips[:, now, target]
            if tracked:
                ghost[:, now, target] = torch.lerp(moved, original, lam)
            else:
                torch.lerp(moved, original, lam, out=ghost[:, now, target])
    return ghost


class GhostDraw(NamedTuple):
    lam: Tensor
    step: int
    stage_fraction: float
    """This number in [0, 1) picks the stage of the manifold variant."""


class GhostMotion(nn.Module):
    """This applies Ghost Motion to a fraction of the batches in training, and nothing in eval mode.

    It takes the command's `ghost.*` settings as keywords. It draws from torch's global generator.
    """

    def __init__(self, probability: float = 0.2, **settings: Any) -> None:
        super().__init__()
        self.settings = GhostSettings.parse(settings | {"probability": probability})

    def forward(self, clips: Tensor) -> Tensor:
        if not self.training:
            return clips
        draw = self.draw(len(clips), np.random.default_rng(int(torch.randint(2**62, ()))))
        return self.blend(clips, draw) if draw else clips

    def draw(self, batch: int, rng: np.random.Generator) -> GhostDraw | None:
        """Draws whether and which way to move, once for the batch, and λ for each clip."""
        settings = self.settings
        if rng.random() >= settings.probability:
            return None
        backward = rng.random() < 0.5 if settings.direction == "both" else settings.direction == "backward"
        lam = rng.beta(settings.alpha, settings.alpha, batch) * settings.interpolate
        return GhostDraw(
            torch.from_numpy(lam).float(), -settings.step if backward else settings.step, rng.random()
        )

    def blend(self, clips: Tensor, draw: GhostDraw) -> Tensor:
        return ghost_motion(clips, draw.lam, draw.step, exchange=self.settings.variant == "exchange")

    def extra_repr(self) -> str:
        return str(self.settings)
