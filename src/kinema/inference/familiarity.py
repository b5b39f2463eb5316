"""Telling footage that is unlike all that a model was trained on, by the distance between embeddings."""

import base64
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kinema.runs.metadata import Prototypes

_MOST_PROTOTYPES, _MOST_MEASURED = 512, 4096
_USUAL = 0.96  # of the training clips lie within the limit when their own group is left out
_TOWARDS_NOISE = 0.6


class Familiarity:
    def __init__(self, stored: Prototypes) -> None:
        self.stored = stored

    @cached_property
    def _prototypes(self) -> np.ndarray:
        return _unit(
            np.frombuffer(base64.b64decode(self.stored.vectors), np.int8).reshape(-1, self.stored.width)
        )

    def is_unfamiliar(self, embeddings: np.ndarray) -> NDArray[np.bool_]:
        """Judges embeddings of shape (..., width)."""
        nearest = (_unit(embeddings[..., : self.stored.width]) @ self._prototypes.T).max(-1)
        return 1 - nearest > self.stored.limit


def prototypes_of(embeddings: np.ndarray, groups: np.ndarray, noise: np.ndarray) -> Prototypes:
    """Chooses training clips that span the data, and the distance beyond which a clip is unlike them.

    The limit takes in nearly all held-out groups. Data from one scene would make that so tight that the next
    day's footage is strange, so it also reaches well towards `noise`, the embedding of a clip of nothing.
    """
    measured = np.linspace(0, len(embeddings) - 1, min(len(embeddings), _MOST_MEASURED)).astype(int)
    vectors, groups = _unit(embeddings[measured]), groups[measured]
    chosen, nearest = [0], vectors @ vectors[0]
    while len(chosen) < min(len(vectors), _MOST_PROTOTYPES):  # each is the farthest from those before it
        nearest[chosen[-1]] = np.inf
        chosen.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, vectors @ vectors[chosen[-1]])
    prototypes = vectors[chosen]
    held_out = np.where(groups[:, None] == groups[chosen], np.inf, 1 - vectors @ prototypes.T).min(1)
    usual = np.quantile(held_out[np.isfinite(held_out)], _USUAL) if np.isfinite(held_out).any() else 0
    limit = max(usual, _TOWARDS_NOISE * (1 - (prototypes @ _unit(noise)).max()))
    rounded = np.round(127 * prototypes / np.abs(prototypes).max(1, keepdims=True).clip(1e-9)).astype(np.int8)
    return Prototypes(
        width=vectors.shape[1], vectors=base64.b64encode(rounded.tobytes()).decode(), limit=float(limit)
    )


def _unit(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
