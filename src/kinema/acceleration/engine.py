"""The torch engine: from uint8 clips to probabilities, logits and an embedding."""

from pathlib import Path

import torch
from torch import Tensor, nn

from kinema.acceleration.optimizing import optimize
from kinema.augment.normalise import Normalise
from kinema.inference.engine import Outputs, Placement
from kinema.machine import Parallelism
from kinema.models import build
from kinema.models.base import VideoModel
from kinema.models.probe import Probe
from kinema.models.weights import WithoutRandomStart, load_weights
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import read_tensors
from kinema.runtime import Runtime, randomness
from kinema.video.picture import Pixels


class Network(nn.Module):
    """A model between its normalisation and its temperature. This is what is run, and what is exported."""

    def __init__(self, model: VideoModel, metadata: ModelMetadata) -> None:
        super().__init__()
        self.normalise, self.model = Normalise(metadata.clip), model
        self.temperature, self.multi_label = metadata.temperature, metadata.multi_label

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Returns the fields of `Outputs`."""
        vectors = self.model.forward_features(self.normalise(clips)).float()
        return outputs_of(self.model, vectors, self.temperature, self.multi_label)


def outputs_of(
    model: VideoModel, vectors: Tensor, temperature: float, multi_label: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the fields of `Outputs` for what the model's encoder gave."""
    frame_logits = model.forward_head(vectors) / temperature
    logits = frame_logits.mean(1)
    probabilities = torch.sigmoid(logits) if multi_label else torch.softmax(logits, -1)
    return probabilities, logits, frame_logits, vectors.mean(1)


class TorchEngine:
    def __init__(self, model: VideoModel, metadata: ModelMetadata, runtime: Runtime) -> None:
        self.model, self.runtime = model, runtime
        self.placement = Placement(
            runtime.device.type, runtime.precision, Parallelism(runtime.threads, runtime.workers)
        )
        self._network = Network(optimize(model), metadata).to(runtime.device)

    def __call__(self, clips: Pixels) -> Outputs:
        self._network.eval()
        with self.runtime.active(), torch.no_grad(), self.runtime.autocast():
            outputs = self._network(self.runtime.to_device(torch.from_numpy(clips)))
            return Outputs(*(output.float().cpu().numpy() for output in outputs))


def load_engine(
    path: Path, runtime: Runtime, module: nn.Module | None = None
) -> tuple[TorchEngine, ModelMetadata]:
    """Builds the model that a weights file describes, or fills the user's own `module` from it."""
    weights, document = read_tensors(path)
    metadata = ModelMetadata.from_document(document, path)
    with randomness.reserved(), WithoutRandomStart():
        classes = len(metadata.classes)
        model = Probe.of(metadata.probe, classes) if metadata.probe else build(metadata.clip, classes, module)
    load_weights(model, weights, origin=str(path))
    return TorchEngine(model.eval(), metadata, runtime), metadata
