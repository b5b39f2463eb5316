"""Every setting, typed and checked. These types give the flags, recipes, keywords and saved config."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from kinema.errors import UsageError, unknown

MAX_CLASSES = 20_000
MAX_CLIPS = 100

ModelName = Literal[
    "tsn_r18", "tsn_r50", "tsm_r18", "tsm_r50", "tsm_r101", "tanet_r50", "tea_r50", "tdn_r50",
    "slowonly_r50", "uniformer_s", "mvitv2_xs", "mvitv2_s", "geodeformer_xs", "geodeformer_s",
]  # fmt: skip
MODELS: tuple[str, ...] = get_args(ModelName)
Sampling = Literal[
    "window", "segments", "dense", "slowonly", "mvit", "uniformer", "mvit-segments", "uniformer-segments"
]


def parse_views(views: str) -> tuple[int, int]:
    """(clips, crops) from a text such as 10x3."""
    match = re.fullmatch(r"(\d+)[x×](1|3|5|10)", views.strip().lower())
    if not match or not 1 <= int(match[1]) <= MAX_CLIPS:
        raise UsageError(
            f"views {views!r}: give CLIPSxCROPS, such as 10x3, with 1 to {MAX_CLIPS} clips "
            "and 1, 3, 5 or 10 crops"
        )
    return int(match[1]), int(match[2])


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [] if value.lower() == "none" else [part.strip() for part in re.split("[,+]", value) if part]
    return [value] if isinstance(value, int | float) else value


def _checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    return pattern


Listed = BeforeValidator(_as_list)
PathText = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Share = Annotated[float, Field(ge=0, le=1)]
Views = Annotated[str, AfterValidator(lambda views: "{}x{}".format(*parse_views(views)))]
Colour = Annotated[tuple[float, float, float], Listed]


def about(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Group(BaseModel):
    """Settings that can be read from, and written as, flat dotted names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def leaves(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Group):
                yield from field.annotation.leaves(f"{prefix}{name}.")
            else:
                yield prefix + name, field

    @classmethod
    def dotted(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` under their full names. ghost={"alpha": 2} and ghost_alpha=2 both mean ghost.alpha."""
        known = {name.replace(".", "_"): name for name, _ in cls.leaves()}
        flat = {}
        for name, value in _flatten(values):
            if (plain := re.sub("[.-]", "_", name)) not in known:
                raise unknown("setting", name, known.values())
            flat[known[plain]] = value
        return flat

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        nested: dict[str, Any] = {}
        for name, value in cls.dotted(values).items():
            group, _, leaf = name.rpartition(".")
            (nested.setdefault(group, {}) if group else nested)[leaf] = value
        try:
            return cls.model_validate(nested)
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            name = ".".join(part for part in problem["loc"] if isinstance(part, str))
            if name == "model":
                raise unknown("model", str(problem["input"]), MODELS) from None
            cause = problem.get("ctx", {}).get("error")
            if isinstance(cause, UsageError):
                raise cause from None
            raise UsageError(f"{name} = {problem['input']!r}: {cause or problem['msg'].lower()}") from None

    @classmethod
    def part_of(cls, whole: "Group") -> Self:
        return cls.model_validate({name: getattr(whole, name) for name in cls.model_fields})

    def flat(self) -> dict[str, Any]:
        return dict(_flatten(self.model_dump(mode="json")))

    def replace(self, **changes: Any) -> Self:
        return self.parse(self.flat() | self.dotted(changes))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Group):
            value = value.model_dump(exclude_unset=True)
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


class DataSettings(Group):
    """Data"""

    classes: PathText | None = about(None, "file of class names: names numbered labels, or picks a subset")
    first_label: int | None = about(None, "whether numbered labels start at 0 or 1", ge=0, le=1)
    root: PathText | None = about(None, "folder that holds the videos of a table, list or benchmark")
    fold: int = about(1, "which split of UCF101 or HMDB51", ge=1, le=3)
    group_by: Annotated[str, AfterValidator(_checked_pattern)] | None = about(
        None, "regular expression; videos whose paths give the same match stay on one side of the split"
    )
    multi_label: bool = about(False, "a clip may have several classes: train with a sigmoid")
    background: str | None = about(None, "the class that means that nothing happens")
    gaps: bool = about(False, "draw background clips from the gaps between a recording's spans")
    cv_folds: int = about(5, "parts that data without a split is cut into", ge=2, le=100)
    cv_fold: int | None = about(None, "hold out this part, from 1, in place of any given val split", ge=1)


class DeformerSettings(Group):
    after: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Listed] = about(
        (), "blocks (MViTv2) or stages (other models), from 0, that a learned warp follows"
    )
    warp: Literal["both", "spatial", "temporal"] = about("both", "resample frames, the volume or both")
    transform: Literal["affine", "focusing", "homography"] = about("affine", "family of the warp")
    attention: bool = about(True, "show the predictor the block's attention matrix, where there is one")
    temporal_attention: bool = about(True, "let the predictor's frames attend to each other")
    convolution: Literal["separable", "dense"] = about("separable", "the predictor's convolutions")


class ModelSettings(Group):
    """Model"""

    model: ModelName = about("tsm_r18", "the network; see `kinema models`")
    backbone: str | None = about(None, "a timm image model to put under TSN")
    frames: int = about(8, "frames in a clip (TDN: segments of five frames)", ge=1, le=256)
    size: int = about(224, "side of the model's input, in pixels", ge=16, le=1024)
    head: Literal["token", "mean"] = about("token", "what MViTv2's classifier reads")
    dropout: float = about(0.5, "dropout before the classifier", ge=0, lt=1)
    drop_path: float = about(0.0, "stochastic depth of the transformers' last block", ge=0, lt=1)
    deformer: DeformerSettings = Field(default_factory=DeformerSettings)


class InputSettings(Group):
    """Input"""

    sampling: Sampling = about("segments", "the rule that picks a clip's frames")
    span: float | None = about(None, "seconds that a window covers; by default it follows the data", gt=0)
    frame_step: int = about(4, "frames between samples, for the slowonly, mvit and uniformer rules", ge=1)
    fit: Literal["whole", "crop"] = about("whole", "scale the whole frame to a square, or crop one out")
    zoom: float = about(8 / 7, "short side before cropping, as a multiple of the size", ge=1, le=4)
    full_side_crops: bool = about(False, "three test crops each take the whole short side")
    input: Literal["rgb", "motion"] = about("rgb", "plain colours, or what moves with the still part faint")
    mean: Colour = about((0.485, 0.456, 0.406), "subtracted from rgb input, on a scale of 0 to 1")
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], Listed] = about(
        (0.229, 0.224, 0.225), "divides rgb input", min_length=3, max_length=3
    )
    channels: Literal["rgb", "bgr"] = about("rgb", "order of the colour planes")
    views: Views = about("1x1", "CLIPSxCROPS that are merged to score a video")
    merge: Literal["probabilities", "logits"] = about("probabilities", "what is averaged over views")


class ClipSettings(InputSettings, ModelSettings):
    """All that it takes to get from a video to a model's logits."""

    @property
    def segment(self) -> int:
        """Consecutive frames that stand for each of `frames`."""
        return 5 if self.model == "tdn_r50" else 1

    @property
    def scores_frames(self) -> bool:
        """Whether frames have logits of their own, which they lack under a class token."""
        return self.head == "mean" or not self.model.startswith(("mvitv2", "geodeformer"))


class GhostSettings(Group):
    probability: Share = about(0.2, "share of batches that get Ghost Motion")
    alpha: float = about(1.0, "λ is drawn from Beta(alpha, alpha)", gt=0)
    step: int = about(1, "places that the row of colour planes moves", ge=1)
    direction: Literal["both", "forward", "backward"] = about("both", "which way the row moves")
    interpolate: bool = about(True, "blend with the original; without it the moved clip stands alone")
    variant: Literal["planes", "exchange", "manifold"] = about(
        "planes", "move the planes, exchange them in RGB order, or move a random stage's features"
    )


class AugmentSettings(Group):
    crop: Literal["none", "gentle", "multiscale", "jitter", "inverse-jitter", "resized"] = about(
        "gentle", "how training clips are cropped"
    )
    flip: bool = about(False, "mirror half of the clips")
    flip_pairs: Annotated[tuple[str, ...], Listed] = about(
        (), "classes that a mirror swaps, as left:right,...; turns flipping on"
    )
    color_jitter: float = about(0.0, "strength of colour jitter; 0.4 is usual", ge=0, le=1)
    randaugment: Literal["off", "standard", "strong"] = about(
        "off", "RandAugment: 2 operations at strength 9/30, or the transformers' 4 at 7/10"
    )
    augmix: bool = about(False, "AugMix: three chains at severity 3")
    cutout: Share = about(0.0, "side of Cutout's square as a share of the frame's; 0.5 is usual")
    erasing: Share = about(0.0, "probability of random erasing; 0.25 is usual")
    mixup: float = about(0.0, "Mixup's alpha; 0.2 is usual", ge=0)
    cutmix: float = about(0.0, "CutMix's alpha; 1 is usual", ge=0)
    repeats: int = about(1, "copies of each clip in its batch, each augmented anew", ge=1, le=16)
    scene_swap: Share = about(0.0, "with motion input, share of clips that get another clip's still part")
    still_only: Share = about(0.0, "with motion input, share of clips that are shown without their motion")


class TransferSettings(Group):
    run: PathText | None = about(None, "take the deformer, and all that feeds it, from this run")
    freeze: bool = about(True, "keep the transferred part as it is")


class TrainSettings(Group):
    """Training"""

    recipe: PathText = about("default", "a name from `kinema recipes`, a TOML file or a run's config.json")
    init: PathText = about("pretrained", "a run, a published checkpoint, `pretrained` or `none`")
    epochs: int | None = about(None, "passes over the data; by default it follows the set's size", ge=1)
    batch_size: int = about(8, "videos in a step, over all processes", ge=1, le=65536)
    accumulate: int = about(1, "pieces that a batch is cut into, to save memory", ge=1)
    lr: float = about(1e-3, "peak learning rate", gt=0)
    seed: int = about(0, "seed of all random choices", ge=0, lt=2**32)
    temperature: float = about(1.0, "τ of logits smoothing", gt=0)
    label_smoothing: float = about(0.0, "share of a label that is spread over all classes", ge=0, lt=1)
    balance: Literal["none", "weights", "sampling"] = about("none", "remedy for lopsided classes")
    keep: Literal["last", "best"] = about("last", "epoch to keep; best needs a test split to be scored on")
    freeze: int = about(0, "parts kept as they are: 1 is the stem, 2 adds the first stage, ...", ge=0)
    partial_bn: bool = about(False, "freeze every 2D batch norm but the stem's")
    precise_bn: int = about(0, "batches over which batch norm is measured again at the end", ge=0)
    checkpointing: bool = about(False, "compute activations again in the backward pass, to save memory")
    compile: Literal["auto", "on", "off"] = about(
        "auto", "torch.compile; auto uses it for long runs on a GPU"
    )
    optimizer: Literal["adamw", "sgd", "nesterov"] = about("adamw", "the SGD kinds have momentum 0.9")
    weight_decay: float = about(0.05, "weight decay", ge=0)
    no_decay: Literal["vectors", "norms", "none"] = about("vectors", "parameters exempt from weight decay")
    head_lr: float = about(1.0, "multiplies the classifier's rate", gt=0)
    bias_lr: float = about(1.0, "multiplies the rate of biases outside norms", gt=0)
    deformer_lr: float = about(1.0, "multiplies the deformer's rate", gt=0)
    schedule: Literal["cosine", "cosine-from-start", "step"] = about("cosine", "how the rate falls")
    milestones: Annotated[tuple[Share, ...], Listed] = about((), "shares of the epochs where `step` drops")
    warmup: float = about(0.0, "share of the run over which the rate rises", ge=0, lt=1)
    first_lr: Share = about(0.0, "rate at the start of the warm-up, as a share of the peak")
    final_lr: Share = about(0.0, "rate at the end of the cosine, as a share of the peak")
    clip_gradient: float = about(0.0, "limit of the gradient's norm; 0 for none", ge=0)
    ghost: GhostSettings = Field(default_factory=GhostSettings)
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    transfer: TransferSettings = Field(default_factory=TransferSettings)
    validate_every: int = about(1, "epochs between looks at the held-out videos", ge=1)
    tensorboard: bool = about(False, "also log each epoch to RUN/tensorboard; needs the `logs` extra")
    save_every: float = about(120.0, "most seconds between saves of the state to resume from", ge=0)


class TimelineSettings(Group):
    """Timeline"""

    stride: float | None = about(None, "seconds between windows; by default a quarter of one", ge=0.01)
    smoothing: float | None = about(
        None, "seconds that scores are averaged over; half a window", ge=0, le=3600
    )
    shortest: float | None = about(None, "seconds that an event lasts at least; half a window", ge=0)
    merge_gap: float | None = about(None, "longest gap in seconds within one event; half a window", ge=0)
    threshold: Share | None = about(None, "least probability; the model's fitted ones, or else 0.5")
    background: str | None = about(None, "the class that means that nothing happens")


class MachineSettings(Group):
    """Machine"""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = about("auto", "auto is bf16 where it is native")
    device: Literal["auto", "cpu", "cuda", "mps"] = about("auto", "where the model runs")
    workers: int | None = about(None, "threads that read video; by default one a core", ge=0, le=256)
    threads: int | None = about(None, "threads of arithmetic; by default one a core", ge=1, le=1024)


class ProcessSettings(Group):
    """Processes"""

    devices: int = about(1, "processes to start on this machine, one a GPU", ge=1, le=64)


class Settings(ProcessSettings, MachineSettings, TrainSettings, ClipSettings, DataSettings):
    """All that decides a run."""
