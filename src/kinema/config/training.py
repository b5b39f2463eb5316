"""Settings of the optimiser, the schedule and the augmentations."""

from typing import Annotated, Literal

from pydantic import Field

from kinema.config.base import Fraction, Group, Listed, PathText, about


class GhostSettings(Group):
    probability: Fraction = about(0.2, "share of batches that get Ghost Motion")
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
    cutout: Fraction = about(0.0, "side of Cutout's square as a share of the frame's; 0.5 is usual")
    erasing: Fraction = about(0.0, "probability of random erasing; 0.25 is usual")
    mixup: float = about(0.0, "Mixup's alpha; 0.2 is usual", ge=0)
    cutmix: float = about(0.0, "CutMix's alpha; 1 is usual", ge=0)
    repeats: int = about(1, "copies of each clip in its batch, each augmented anew", ge=1, le=16)
    scene_swap: Fraction = about(0.0, "with motion input, share of clips that get another clip's still part")
    still_only: Fraction = about(0.0, "with motion input, share of clips that are shown without their motion")


class TransferSettings(Group):
    run: PathText | None = about(None, "take the deformer, and all that feeds it, from this run")
    freeze: bool = about(True, "keep the transferred part as it is")


class TrainSettings(Group):
    """Training"""

    recipe: PathText = about(
        "default",
        "quick, default, best, a paper's (see `kinema recipes`), a TOML file or a run's config.json",
    )
    probe: bool | None = about(
        None, "fit a head on frozen features; the default, unless a setting needs gradient descent"
    )
    init: PathText = about("pretrained", "a run, a published checkpoint, `pretrained` or `none`")
    epochs: int | None = about(None, "passes over the data; by default it follows the set's size", ge=1)
    batch_size: int = about(8, "videos in a step, over all processes", ge=1, le=65536)
    accumulate: int = about(1, "pieces that a batch is cut into, to save memory", ge=1)
    lr: float = about(1e-3, "peak learning rate", gt=0)
    seed: int = about(0, "seed of all random choices", ge=0, lt=2**32)
    temperature: float = about(1.0, "τ of logits smoothing", gt=0)
    label_smoothing: float = about(0.0, "share of a label that is spread over all classes", ge=0, lt=1)
    balance: Literal["none", "weights", "sampling"] = about("none", "how to even out imbalanced classes")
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
    milestones: Annotated[tuple[Fraction, ...], Listed] = about((), "shares of the epochs where `step` drops")
    warmup: float = about(0.0, "share of the run over which the rate rises", ge=0, lt=1)
    first_lr: Fraction = about(0.0, "rate at the start of the warm-up, as a share of the peak")
    final_lr: Fraction = about(0.0, "rate at the end of the cosine, as a share of the peak")
    clip_gradient: float = about(0.0, "limit of the gradient's norm; 0 for none", ge=0)
    ghost: GhostSettings = Field(default_factory=GhostSettings)
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    transfer: TransferSettings = Field(default_factory=TransferSettings)
    validate_every: int = about(1, "epochs between looks at the held-out videos", ge=1)
    tensorboard: bool = about(False, "also log each epoch to RUN/tensorboard; needs the `logs` extra")
    save_every: float = about(120.0, "most seconds between saves of the state to resume from", ge=0)
