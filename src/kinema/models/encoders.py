"""What the pretrained video encoders share: a head that sees order in time, and fine-tuning defaults."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from kinema.config.model import DeformerSettings
from kinema.errors import UsageError
from kinema.models.base import KeyMap, StagedModel, Weights
from kinema.models.deformer import Deformer, Grid
from kinema.models.layouts import renamed

_TUNED_STAGES = 3


class PretrainedEncoder(StagedModel):
    """This is a transformer whose blocks are its stages. Its classifier reads each step in its context."""

    not_pretrained = r"^order\."
    dropout_per_frame = False
    reads_last_grid = True
    """This is false if the vectors come from class tokens alone."""

    def __init__(self, widths: list[int], vector_width: int, num_classes: int, dropout: float) -> None:
        super().__init__(widths, dropout)
        self.order, self.head = TemporalOrder(vector_width), nn.Linear(vector_width, num_classes)
        nn.init.normal_(self.head.weight, std=0.001)  # so that the first steps hardly disturb the encoder
        nn.init.zeros_(self.head.bias)

    def forward_head(self, vectors: Tensor) -> Tensor:
        return super().forward_head(self.order(vectors))

    def head_parameters(self) -> Iterable[nn.Parameter]:
        return [*self.order.parameters(), *super().head_parameters()]

    def first_parts(self, count: int) -> list[nn.Module]:
        """With the last stage come the encoder's final layers, so that only the head is left."""
        parts = super().first_parts(count)
        if count <= len(self.stages):
            return parts
        return [
            part
            for part in self.children()
            if part not in (self.order, self.head, self.dropout, self.deformers)
        ]

    def deformer_for(self, stage: int, settings: DeformerSettings, keys: Grid | None = None) -> Deformer:
        if stage == len(self.stages) - 1 and not self.reads_last_grid:
            raise UsageError(
                f"deformer.after = {stage}: a warp after the last block cannot change the class tokens; "
                "choose an earlier block"
            )
        return super().deformer_for(stage, settings, keys)


class TemporalOrder(nn.Module):
    """This adds to each step's vector what its neighbours and its place in the clip say about it.

    It reads the vectors less their mean over the clip, in which the scene cancels out.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(16, width // 4)
        self.neighbours = nn.Conv1d(width, hidden, 3, padding=1)
        self.trend, self.proj = nn.Linear(width, hidden, bias=False), nn.Linear(hidden, width)

    def forward(self, vectors: Tensor) -> Tensor:
        steps = vectors.shape[1]
        change = vectors - vectors.mean(1, keepdim=True)
        place = (2 * torch.arange(steps, device=vectors.device, dtype=vectors.dtype) + 1) / steps - 1
        hidden = self.neighbours(change.mT).mT + self.trend(change * place[:, None])
        return vectors + self.proj(nn.functional.gelu(hidden))


def fine_tuning(stages: int, **settings: Any) -> dict[str, Any]:
    """Returns the recipe fields of an encoder's spec: its last few stages learn, and slowly."""
    return {
        "recipe": {"lr": 2e-5, "head_lr": 50, "dropout": 0.1, **settings},
        "recipe_pretrained": {"freeze": max(0, stages + 1 - _TUNED_STAGES)},
    }


def from_transformers(module: nn.Module, published: Weights, key_map: KeyMap) -> Weights:
    """Returns the published tensors that `module` has, under its own keys.

    A published key such as `a.{q,k,v}.weight` stands for three tensors, which are one matrix here.
    """
    weights = {}
    for key in module.state_dict():
        name = renamed(key, key_map)
        choices = re.search(r"\{(.*)\}", name)
        names = [name.replace(choices[0], part) for part in choices[1].split(",")] if choices else [name]
        if all(name in published for name in names):
            weights[key] = torch.cat([published[name] for name in names]) if choices else published[name]
    return weights
