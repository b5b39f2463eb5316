"""The user's own modules as Kinema models."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from kinema.config.model import ModelSettings
from kinema.errors import KinemaError, UsageError
from kinema.models.base import FeatureHook, StagedModel, VideoModel
from kinema.models.spec import ModelSpec

Builder = Callable[..., nn.Module]
_BUILDER_KEYWORDS = frozenset({"frames", "size", "head", "dropout", "drop_path"})


class ModuleModel(VideoModel):
    """This wraps any module from normalised clips (B, T, 3, H, W) to logits (B, classes).

    It trains the module's own parameters, and its state dict is the module's, under the same keys.
    The whole module counts as the encoder, so the embedding of a clip is its logits.
    """

    scores_frames = False
    has_unused_parameters = True

    def __init__(self, module: nn.Module, num_classes: int) -> None:
        super().__init__()
        self.module, self.num_classes = module, num_classes
        layers = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d
        heads = [
            name
            for name, layer in module.named_modules()
            if isinstance(layer, layers) and layer.weight.shape[0] == num_classes
        ]
        self.head_name = heads[-1] if heads else None

    def forward_features(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        output = self.run_checkpointed(self.module, clips.contiguous())  # contiguous, so that `view` works
        logits = getattr(output, "logits", output)  # transformers' models return an object
        if not isinstance(logits, Tensor) or logits.shape != (clips.shape[0], self.num_classes):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits).__name__
            raise KinemaError(
                f"{type(self.module).__name__} must return logits of shape "
                f"({len(clips)}, {self.num_classes}) for clips of shape {tuple(clips.shape)}, not {found}"
            )
        return logits[:, None]

    def forward_head(self, vectors: Tensor) -> Tensor:
        return vectors.float()

    def head_parameters(self) -> Iterable[nn.Parameter]:
        return [tensor for key, tensor in self.module.named_parameters() if self.is_head(key)]

    def state_dict(self, *args: Any, **options: Any) -> Any:
        # Inside another module it keeps torch's keys, which that module's loading and export rely on.
        if options.get("prefix"):
            return super().state_dict(*args, **options)
        state, seen = self.module.state_dict(*args, **options), set()
        for key, tensor in state.items():
            if isinstance(tensor, Tensor) and not options.get("keep_vars"):
                if (memory := tensor.untyped_storage().data_ptr()) in seen:
                    state[key] = tensor.clone()  # safetensors refuses to store tied weights
                seen.add(memory)
        return state

    def load_state_dict(self, *args: Any, **options: Any) -> Any:
        return self.module.load_state_dict(*args, **options)


def as_video_model(module: object, num_classes: int) -> VideoModel:
    """Returns one of Kinema's models as it is, and wraps any other module."""
    if not isinstance(module, nn.Module):
        raise UsageError(f"the model must be a torch.nn.Module, not {type(module).__name__}")
    if isinstance(module, StagedModel) and module.head.out_features != num_classes:
        raise KinemaError(f"the model has {module.head.out_features} classes, but {num_classes} are needed")
    return module if isinstance(module, VideoModel) else ModuleModel(module, num_classes)


def custom_spec(name: str, builder: Builder, defaults: Mapping[str, Any]) -> ModelSpec:
    """Returns the spec of a model that is `builder(num_classes)`, with the settings that it names."""
    keywords = _BUILDER_KEYWORDS & set(list(inspect.signature(builder).parameters)[1:])

    def build(settings: ModelSettings, num_classes: int) -> VideoModel:
        module = builder(num_classes, **{keyword: getattr(settings, keyword) for keyword in keywords})
        return as_video_model(module, num_classes)

    return ModelSpec(
        name=name,
        family="custom",
        builder=build,
        published=defaults,
        options=keywords,
        has_stages=False,
        has_frame_logits=False,
    )
