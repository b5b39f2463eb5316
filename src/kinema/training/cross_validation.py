"""Cross-validating a probe over groups. Each fold chooses its own head, so no score shares in choosing."""

import numpy as np
import torch
from torch import Tensor

from kinema.models.kernels import KernelHead
from kinema.training.probing import Examples, fit_head, logits_of


def out_of_fold(
    head: KernelHead, examples: Examples, folds: np.ndarray, priors: Tensor, seed: int
) -> np.ndarray:
    """Returns each example's probabilities from a head that was fitted without its fold.

    Examples of fold -1 always train, and their rows are not a number.
    """
    probabilities = np.full(examples.labels.shape, np.nan, np.float32)
    for fold in np.unique(folds[folds >= 0]):
        if (folds != fold).any():
            fit_head(head, examples.only(folds != fold), priors, seed)
            logits = logits_of(head, examples.features, examples.only(folds == fold).rows)
            probabilities[folds == fold] = (
                torch.sigmoid(logits) if examples.multi_label else logits.softmax(1)
            )
    return probabilities
