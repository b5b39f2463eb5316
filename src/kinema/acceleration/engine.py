"""uint8 clips → tempered logits, frame logits and an embedding: the part that is run or exported."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinema.augment.normalise import Normalise
from kinema.models.base import VideoModel
from kinema.runs.metadata import ModelMetadata
from kinema.runtime import Runtime


class Outputs(NamedTuple):
    probabilities: Tensor
    logits: Tensor
    """Already divided by τ."""
    frame_logits: Tensor
    """(B, steps, classes), likewise. Under a class token there is one step."""
    embeddings: Tensor


Engine = Callable[[Tensor], Outputs]
"""Takes uint8 clips (B, T, 3, H, W) on the host, and answers there."""


def probabilities_of(logits: Tensor, metadata: ModelMetadata) -> Tensor:
    return torch.sigmoid(logits) if metadata.multi_label else torch.softmax(logits, -1)


class Network(nn.Module):
    def __init__(self, model: VideoModel, metadata: ModelMetadata) -> None:
        super().__init__()
        self.normalise, self.model, self.metadata = Normalise(metadata.clip), model, metadata

    def forward(self, clips: Tensor) -> Outputs:
        vectors = self.model.forward_features(self.normalise(clips)).float()
        frame_logits = self.model.forward_head(vectors) / self.metadata.temperature
        logits = frame_logits.mean(1)
        return Outputs(probabilities_of(logits, self.metadata), logits, frame_logits, vectors.mean(1))


def torch_engine(model: VideoModel, metadata: ModelMetadata, runtime: Runtime) -> Engine:
    network = Network(model, metadata).to(runtime.device)

    def run(clips: Tensor) -> Outputs:
        network.eval()
        with torch.no_grad(), runtime.autocast():
            return Outputs(*(output.cpu() for output in network(runtime.to_device(clips))))

    return run
