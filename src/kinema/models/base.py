"""What every model has, an encoder and a head, and the staged encoder of the built-in families.

Between stages, features are a contiguous grid of shape (B, T, H, W, C). That is channels-last
for the 2D and the 3D convolutions alike, so no stage has to copy it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from kinema.config.clip import ClipSettings
from kinema.config.model import DeformerSettings
from kinema.errors import UsageError
from kinema.models.deformer import Deformer, Grid
from kinema.models.layers import without_autocast

KeyMap = Sequence[tuple[str, str]]
"""These substitutions, applied in order, turn Kinema's state-dict keys into a published layout's."""
Weights = dict[str, Tensor]
FeatureHook = Callable[[int, Tensor], Tensor]
"""This is given a stage's number and its grid, and returns the grid that the model goes on with."""


class Features(NamedTuple):
    """This is what one stage hands to the next."""

    grid: Tensor
    class_token: Tensor | None = None
    attention: Tensor | None = None
    """The stage's attention probabilities are here if a deformer reads them."""
    differences: Tensor | None = None
    """TDN's features of frame differences travel here, from its stem to its first stage."""


class VideoModel(nn.Module):
    """This maps normalised clips (B, T, 3, H, W) to logits (B, classes).

    `forward_features` is the encoder and `forward_head` is the head.
    """

    settings: ClipSettings | None = None
    """These are the settings that the model was built from, if it was built by name."""
    head_name: str | None = "head"
    """This names the submodule that has a row of weights for each class."""
    scores_frames = True
    """This says whether each step in time has logits of its own, whose mean is the clip's."""
    has_unused_parameters = False
    """This is true if some parameters may get no gradient, which DistributedDataParallel must be told."""
    layouts: Mapping[str, KeyMap] = {}
    """These are the published layouts that `load_weights` reads, by the name that messages give them."""
    ignored_keys: tuple[str, ...] = ()
    """These tensors are in published files, but their authors never read them."""
    not_pretrained = "$^"
    """This matches the keys, beyond the head's and the deformers', that pretrained weights cannot have."""

    def __init__(self) -> None:
        super().__init__()
        self.deformers = nn.ModuleDict()
        self.checkpointing = False
        self._frozen: list[nn.Module] = []

    def forward(self, clips: Tensor) -> Tensor:
        return self.frame_logits(clips).mean(1)

    def frame_logits(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        """Returns (B, steps, classes), whose mean over the steps is the clip's logits."""
        return self.forward_head(self.forward_features(clips, hook))

    def step_logits(self, clips: Tensor) -> Tensor:
        """Returns (B, steps, classes): what each step in time says on its own."""
        if self.scores_frames:
            return self.frame_logits(clips)
        # Under a class token frames have no logits of their own, so each is shown alone, held still.
        return torch.stack([self(frame.expand_as(clips)) for frame in clips.split(1, 1)], 1)

    def forward_features(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        """Returns (B, steps, width): a vector for each step in time, or one alone for the whole clip."""
        raise NotImplementedError

    def forward_head(self, vectors: Tensor) -> Tensor:
        """Returns the logits of each vector that `forward_features` gave."""
        raise NotImplementedError

    def run_checkpointed(self, part: nn.Module, *inputs: Any) -> Any:
        """Calls `part`. With `checkpointing` set, its activations are recomputed in the backward pass."""
        if not (self.checkpointing and self.training and torch.is_grad_enabled()):
            return part(*inputs)
        if torch.compiler.is_compiling():  # a compiled graph updates the running statistics once anyway
            return checkpoint(part, *inputs, use_reentrant=False)
        contexts = lambda: (nullcontext(), _statistics_kept(part))  # noqa: E731
        return checkpoint(part, *inputs, use_reentrant=False, context_fn=contexts)

    def pretrained_weights(self, source: str) -> Weights:
        """Downloads the weights that the model's spec names, and returns them under Kinema's keys."""
        raise NotImplementedError

    def is_pretrained(self, key: str) -> bool:
        """Says whether the pretrained weights must have this tensor."""
        fresh = rf"^deformers\.|num_batches_tracked|{self.not_pretrained}"
        return not (self.is_head(key) or re.search(fresh, key))

    def resize_position_weights(self, weights: Weights) -> Weights:
        """Returns `weights` with the tensors that depend on the clip's size resized to this model's."""
        for number, deformer in self.deformers.items():
            assert isinstance(deformer, Deformer)
            weights = deformer.resize_position_weights(weights, f"deformers.{number}.")
        return weights

    def is_head(self, key: str) -> bool:
        """Says whether a key of the state dict belongs to the classifier."""
        return key.startswith(f"{self.head_name}.")

    def head_parameters(self) -> Iterable[nn.Parameter]:
        """Returns the parameters that get the classifier's learning rate."""
        return [tensor for key, tensor in self.named_parameters() if self.is_head(key)]

    def freeze(self, parts: Iterable[nn.Module]) -> None:
        """Keeps these parts' weights and statistics as they are, also after `train()`."""
        self._frozen += [part.requires_grad_(False) for part in parts]
        self.train(self.training)

    def later_norms(self) -> list[nn.Module]:
        """Returns every 2D batch norm but the first, which is what "partial batch norm" freezes."""
        norms: list[nn.Module] = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        return norms[1:]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for part in self._frozen:
            part.eval()
        return self


class StagedModel(VideoModel):
    """This model's encoder is a stem and stages, each optionally with a deformer. Its head is linear."""

    stem: nn.Module
    """The stem maps channels-last clips to `Features`."""
    stages: nn.ModuleList
    """Each stage maps `Features` to `Features`."""
    head: nn.Linear
    dropout_per_frame = True

    def __init__(self, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.widths = list(widths)
        self.dropout = nn.Dropout(dropout)

    def forward_features(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        if clips.ndim != 5 or clips.shape[2] != 3:
            raise ValueError(f"clips must have shape (B, T, 3, H, W), not {tuple(clips.shape)}")
        return self.pool(self.run_stages(clips, hook))

    def run_stages(self, clips: Tensor, hook: FeatureHook | None) -> Features:
        features = self.stem(clips.permute(0, 1, 3, 4, 2).contiguous())
        for number, stage in enumerate(self.stages):
            features = self.run_checkpointed(stage, features)
            grid = features.grid
            if str(number) in self.deformers:
                grid = self.run_checkpointed(self.deformers[str(number)], grid, features.attention)
            features = Features(hook(number, grid) if hook else grid, features.class_token)
        return features

    def pool(self, features: Features) -> Tensor:
        return features.grid.mean((2, 3))

    def forward_head(self, vectors: Tensor) -> Tensor:
        if self.dropout_per_frame:
            vectors = self.dropout(vectors)
        else:
            vectors = vectors * self.dropout(torch.ones_like(vectors[:, :1]))
        with without_autocast(vectors):  # bfloat16 logits would tie classes
            return self.head(vectors.to(self.head.weight.dtype))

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
        """Returns the stem and the stages after it, `count` in all."""
        if count > len(self.stages) + 1:
            raise UsageError(f"freeze = {count}: this model has a stem and {len(self.stages)} stages")
        return [self.stem, *self.stages][:count]


class Stage(nn.Sequential):
    """This stage runs its layers on the grid alone."""

    def forward(self, features: Features) -> Features:
        return Features(super().forward(features.grid))


class Stem(nn.Sequential):
    def forward(self, clips: Tensor) -> Features:
        return Features(super().forward(clips))


@contextmanager
def _statistics_kept(part: nn.Module) -> Iterator[None]:
    """Recomputing activations must not count the batch twice in the running statistics."""
    norms = [module for module in part.modules() if isinstance(module, _BatchNorm)]
    before = [(buffer, buffer.clone()) for norm in norms for buffer in norm.buffers()]
    try:
        yield
    finally:
        for buffer, value in before:
            buffer.data.copy_(value)
