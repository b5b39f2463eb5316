"""VideoMAE, TimeSformer and ViViT: transformers' own layers, as the stem and the stages of a Kinema model."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.config.model import ModelSettings
from kinema.errors import KinemaError, UsageError, first_line, some
from kinema.models.base import Features, Weights
from kinema.models.deformer import Grid
from kinema.models.downloads import transformers_weights
from kinema.models.encoders import PretrainedEncoder

Config = Mapping[str, Any]
_MAY_BE_MISSING = r"^classifier\.|^fc_norm\.|\.key\.bias$"  # a bias of the keys changes no attention


class Family(NamedTuple):
    """This says where one of transformers' video classifiers keeps its parts, and how its tokens lie."""

    classifier: str
    blocks: str
    frames: int
    has_class_token: bool = True
    time_last: bool = False
    """The tokens run through all the steps of one place before the next place."""
    stem_arguments: tuple[Any, ...] = ()
    tables: Mapping[str, str] = {}
    """These are the learned position tables, each with the axes that its last rows run through."""


FAMILIES = {
    "videomae": Family("VideoMAEForVideoClassification", "encoder.layer", 16, False, stem_arguments=(None,)),
    "timesformer": Family(
        "TimesformerForVideoClassification",
        "encoder.layer",
        8,
        time_last=True,
        tables={"position_embeddings": "hw", "time_embeddings": "t"},
    ),
    "vivit": Family("VivitForVideoClassification", "layers", 32, tables={"position_embeddings": "thw"}),
}


class Wrapped(PretrainedEncoder):
    """Each step's vector is the mean of its tokens, followed by the clip's class token if there is one."""

    def __init__(
        self, config: Config, num_classes: int, frames: int, size: int, dropout: float = 0.0
    ) -> None:
        family = FAMILIES[config["model_type"]]
        network = _network(config, frames, size)
        width, grid = network.config.hidden_size, _grid_of(network.config)
        blocks, norm = network.base_model.get_submodule(family.blocks), network.base_model.layernorm
        super().__init__([width] * len(blocks), width * (1 + family.has_class_token), num_classes, dropout)
        self.config, self.family, self.grid = dict(config), family, grid
        self.published_grid = _grid_of(_typed_config(config))
        self.stem = _Stem(network.base_model.embeddings, family, grid)
        self.stages = nn.ModuleList(_Stage(block, family) for block in blocks)
        self.normalises_tokens = norm is not None  # VideoMAE may normalise their mean instead
        self.norm = norm or network.fc_norm
        self.train()

    def pool(self, features: Features) -> Tensor:
        if not self.normalises_tokens:
            return self.norm(features.grid.mean((2, 3)))
        means = self.norm(features.grid).mean((2, 3))
        if features.class_token is None:
            return means
        return torch.cat([means, self.norm(features.class_token).expand_as(means)], -1)

    def pretrained_weights(self, source: str) -> Weights:
        published = {k: t for k, t in transformers_weights(source).items() if not k.startswith("classifier.")}
        # The tensors go through transformers, since it knows the names that its earlier versions gave them.
        with _using_transformers(f"{source}: its weights do not fit its config.json") as transformers:
            network, found = getattr(transformers, self.family.classifier).from_pretrained(
                None, config=_typed_config(self.config), state_dict=published, dtype=torch.float32,
                output_loading_info=True, trust_remote_code=False, use_kernels=False,
            )  # fmt: skip
        if missing := sorted(key for key in found["missing_keys"] if not re.search(_MAY_BE_MISSING, key)):
            raise KinemaError(f"{source}: its weights do not fit its config.json; missing {some(missing, 2)}")
        base = network.base_model
        parts = {"stem.embeddings.": base.embeddings, "norm.": base.layernorm or network.fc_norm}
        parts |= {
            f"stages.{n}.block.": block for n, block in enumerate(base.get_submodule(self.family.blocks))
        }
        return {key: t for prefix, part in parts.items() for key, t in part.state_dict(prefix=prefix).items()}

    def resize_position_weights(self, weights: Weights) -> Weights:
        """Resizes the tables that have their published size."""
        weights = dict(super().resize_position_weights(weights))
        for name, axes in self.family.tables.items():
            old, new = (
                [side if axis in axes else 1 for axis, side in zip("thw", grid, strict=True)]
                for grid in (self.published_grid, self.grid)
            )
            table, first = weights.get(key := f"stem.embeddings.{name}"), int(axes != "t")
            if table is not None and old != new and table.shape[1] == first + torch.Size(old).numel():
                volume = F.interpolate(table[:, first:].mT.unflatten(2, old), new, mode="trilinear")
                weights[key] = torch.cat([table[:, :first], volume.flatten(2).mT], 1)
        return weights


class _Stem(nn.Module):
    def __init__(self, embeddings: nn.Module, family: Family, grid: Grid) -> None:
        super().__init__()
        self.embeddings, self.family, self.grid = embeddings, family, grid

    def forward(self, clips: Tensor) -> Features:
        tokens = self.embeddings(clips.permute(0, 1, 4, 2, 3), *self.family.stem_arguments)
        return _as_features(tokens.to(clips.dtype), self.family, self.grid)


class _Stage(nn.Module):
    def __init__(self, block: nn.Module, family: Family) -> None:
        super().__init__()
        self.block, self.family = block, family

    def forward(self, features: Features) -> Features:
        grid = features.grid
        tokens = (grid.movedim(1, 3) if self.family.time_last else grid).flatten(1, 3)
        if features.class_token is not None:
            tokens = torch.cat([features.class_token, tokens], 1)
        output = self.block(tokens)
        return _as_features(output[0] if isinstance(output, tuple) else output, self.family, grid.shape[1:4])


def _as_features(tokens: Tensor, family: Family, sides: tuple[int, ...]) -> Features:
    token, patches = (tokens[:, :1], tokens[:, 1:]) if family.has_class_token else (None, tokens)
    if family.time_last:
        return Features(patches.unflatten(1, (*sides[1:], sides[0])).movedim(3, 1), token)
    return Features(patches.unflatten(1, sides), token)


def _tubelet_of(config: Any) -> tuple[int, int, int]:
    tubelet = getattr(config, "tubelet_size", 1)
    steps, height, width = (tubelet, *[config.patch_size] * 2) if isinstance(tubelet, int) else tubelet
    return steps, height, width


def _grid_of(config: Any) -> Grid:
    steps, height, width = _tubelet_of(config)
    return config.num_frames // steps, config.image_size // height, config.image_size // width


def _typed_config(config: Config, **changes: Any) -> Any:
    # A file may name an attention kernel on the Hub, which is remote code too.
    safe = {key: value for key, value in config.items() if not re.search("^_|implementation|auto_map", key)}
    with _using_transformers(f"transformers cannot read this {config['model_type']} config") as transformers:
        return getattr(transformers, FAMILIES[config["model_type"]].classifier).config_class(**safe | changes)


def _network(config: Config, frames: int, size: int) -> Any:
    typed = _typed_config(config, num_frames=frames, image_size=size)
    steps, *sides = _tubelet_of(typed)
    if frames % steps:
        raise UsageError(f"frames = {frames}: this model needs a multiple of {steps}")
    if size < max(sides):
        raise UsageError(f"size = {size}: this model needs at least {max(sides)}")
    with _using_transformers(f"transformers cannot build this {config['model_type']} model") as transformers:
        return getattr(transformers, FAMILIES[config["model_type"]].classifier)(typed)


@contextmanager
def _using_transformers(failure: str) -> Iterator[Any]:
    """Imports transformers, which takes seconds, and keeps back its reports and progress bars."""
    try:
        import transformers
    except ImportError:
        raise KinemaError(
            "this model needs transformers; install it with `pip install transformers`"
        ) from None
    logging = transformers.utils.logging
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # its checks raise errors of many kinds
        raise KinemaError(f"{failure} ({first_line(error)})") from None
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def build(settings: ModelSettings, classes: int, config: Config) -> Wrapped:
    return Wrapped(config, classes, settings.frames, settings.size, settings.dropout)
