"""What every model shares: a stem, stages with optional deformers after them, and a linear head.

Between the parts, features are a contiguous grid of shape (B, T, H, W, C). That is channels-last
for the 2D and the 3D convolutions alike, so no part has to copy it.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from kinema import allocator
from kinema.config.model import DeformerSettings
from kinema.errors import UsageError
from kinema.models.deformer import Deformer, Grid
from kinema.models.kernels import eager_on_cpu
from kinema.models.layers import without_autocast
from kinema.models.recompute import recomputing

Rules = Sequence[tuple[str, str]]
"""Substitutions, applied in order, that turn our tensor names into a published layout's."""
Weights = dict[str, Tensor]
FeatureHook = Callable[[int, Tensor], Tensor]
"""Given a stage's number and its grid, returns the grid to go on with."""


class Features(NamedTuple):
    grid: Tensor
    carried: Tensor | None = None
    """What travels beside the grid: MViTv2's class token, TDN's differences."""
    attention: Tensor | None = None


class VideoModel(nn.Module):
    """Normalised clips (B, T, 3, H, W) → logits (B, classes)."""

    stem: nn.Module
    """Clips → Features."""
    stages: nn.ModuleList
    """Each Features → Features."""
    head: nn.Linear
    layouts: dict[str, Rules]
    unused: tuple[str, ...] = ()
    """Tensors in published files that their authors never read."""
    not_in_start = "$^"
    """Matches the tensors, beyond classifier and deformers, that the pretrained start cannot have."""
    scores_frames = True
    """Whether the logits are a mean over time of each step's own."""
    dropout_per_frame = True

    def __init__(self, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.widths = list(widths)
        self.dropout = nn.Dropout(dropout)
        self.deformers = nn.ModuleDict()
        self.checkpointing = False
        self._frozen: list[nn.Module] = []

    def forward(self, clips: Tensor) -> Tensor:
        return self.frame_logits(clips).mean(1)

    def frame_logits(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        """(B, steps, classes); their mean over the steps is the clip's logits."""
        return self.forward_head(self.forward_features(clips, hook))

    def forward_features(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        """(B, steps, width): a vector for each step in time, or one alone under a class token."""
        if clips.ndim != 5 or clips.shape[2] != 3:
            raise ValueError(f"clips must have shape (B, T, 3, H, W), not {tuple(clips.shape)}")
        if on_cpu := eager_on_cpu(clips):
            allocator.keep_freed_memory()  # also in a loop that is not Kinema's
        learns = self.training and torch.is_grad_enabled()
        with recomputing() if on_cpu and learns and not self.checkpointing else nullcontext():
            return self.pool(self._through_stages(clips, hook))

    def _through_stages(self, clips: Tensor, hook: FeatureHook | None) -> Features:
        features = self.stem(clips.permute(0, 1, 3, 4, 2).contiguous())
        for number, stage in enumerate(self.stages):
            features = self._run(stage, features)
            grid = features.grid
            if str(number) in self.deformers:
                grid = self._run(self.deformers[str(number)], grid, features.attention)
            features = Features(hook(number, grid) if hook else grid, features.carried)
        return features

    def forward_head(self, vectors: Tensor) -> Tensor:
        if self.dropout_per_frame:
            vectors = self.dropout(vectors)
        else:
            vectors = vectors * self.dropout(torch.ones_like(vectors[:, :1]))
        with without_autocast(vectors):  # bfloat16 logits would tie classes
            return self.head(vectors.to(self.head.weight.dtype))

    def pool(self, features: Features) -> Tensor:
        return features.grid.mean((2, 3))

    def _run(self, part: nn.Module, *inputs: Any) -> Any:
        if not (self.checkpointing and self.training and torch.is_grad_enabled()):
            return part(*inputs)
        if torch.compiler.is_compiling():  # a compiled graph updates the running statistics once anyway
            return checkpoint(part, *inputs, use_reentrant=False)
        contexts = lambda: (nullcontext(), _statistics_kept(part))  # noqa: E731
        return checkpoint(part, *inputs, use_reentrant=False, context_fn=contexts)

    def start(self) -> Weights:
        """The published pretrained start, under our names. What it lacks keeps its fresh values."""
        raise NotImplementedError

    def is_in_start(self, name: str) -> bool:
        return not re.search(rf"^head\.|^deformers\.|num_batches_tracked|{self.not_in_start}", name)

    def fitted(self, weights: Weights) -> Weights:
        """`weights`, under our names, with what depends on the clip's size resized to this model's."""
        for number, deformer in self.deformers.items():
            assert isinstance(deformer, Deformer)
            weights = deformer.fitted(weights, f"deformers.{number}.")
        return weights

    def head_parameters(self) -> Iterable[nn.Parameter]:
        """The parameters that get the classifier's learning rate."""
        return self.head.parameters()

    def add_deformers(self, settings: DeformerSettings) -> None:
        for number in sorted(set(settings.after)):
            if number >= len(self.stages):
                raise UsageError(f"deformer.after = {number}: this model has 0 to {len(self.stages) - 1}")
            self.deformers[str(number)] = self.deformer_for(number, settings)

    def deformer_for(self, stage: int, settings: DeformerSettings, keys: Grid | None = None) -> Deformer:
        options = settings.model_dump(exclude={"after", "attention"})
        width = min(768, 8 * self.widths[0]) if self.widths[0] < 64 else 768  # less for the small sizes
        return Deformer(self.widths[stage], keys=keys, width=width, **options)

    def first_parts(self, count: int) -> list[nn.Module]:
        """The stem and the stages after it, `count` in all."""
        if count > len(self.stages) + 1:
            raise UsageError(f"freeze = {count}: this model has a stem and {len(self.stages)} stages")
        return [self.stem, *self.stages][:count]

    def freeze(self, parts: Iterable[nn.Module]) -> None:
        """Keeps these parts' weights and statistics as they are, also after `train()`."""
        self._frozen += [part.requires_grad_(False) for part in parts]
        self.train(self.training)

    def later_norms(self) -> list[nn.Module]:
        """What "partial batch norm" freezes."""
        norms: list[nn.Module] = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        return norms[1:]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self


class Stage(nn.Sequential):
    """Layers on the grid alone."""

    def forward(self, features: Features) -> Features:
        return Features(super().forward(features.grid))


class Stem(nn.Sequential):
    def forward(self, clips: Tensor) -> Features:
        return Features(super().forward(clips))


@contextmanager
def _statistics_kept(part: nn.Module) -> Any:
    """Computing activations again must not count the batch twice in the running statistics."""
    norms = [module for module in part.modules() if isinstance(module, _BatchNorm)]
    before = [(buffer, buffer.clone()) for norm in norms for buffer in norm.buffers()]
    try:
        yield
    finally:
        for buffer, value in before:
            buffer.data.copy_(value)
