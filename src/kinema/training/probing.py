"""Fitting a kernel head to frozen features.

The kernels' weights, the ridge penalty and the temperature are those under which held-out groups of training
clips are predicted best. Ridge regression gives all those held-out predictions in closed form.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.models.kernels import KernelHead

MOST_LANDMARKS = 2048
_MOST_FOR_CHOOSING, _FEWEST_A_CLASS = 600, 8
_ROWS_AT_ONCE = 128
_PENALTY, _SCALE = 0.1, 8.0
_TRUST_IN_PRIORS = torch.tensor([1.0, 2.0, 0.5, 2.0])  # of the weights, penalty, scale and class frequencies


class Examples(NamedTuple):
    features: Tensor
    """Of shape (clips, steps, width). `rows` says which of them are meant, so that none are copied."""
    labels: Tensor
    """Booleans of shape (clips, classes)."""
    groups: Tensor
    rows: Tensor
    multi_label: bool

    def only(self, chosen: Tensor | np.ndarray) -> "Examples":
        return self._replace(rows=self.rows[chosen])


class Choice(NamedTuple):
    weights: Tensor
    """The kernels' shares, which add up to 1."""
    penalty: Tensor
    scale: Tensor
    """What turns the regression's outputs into logits."""
    frequency_weight: Tensor
    """How much of the classes' frequencies is added to the logits."""


def fit_head(head: KernelHead, examples: Examples, priors: Tensor, seed: int) -> Choice:
    """Fits `head` in place, and returns what was chosen. `priors` are the kernels' weights to start from."""
    rng = np.random.default_rng(seed)
    chosen = examples.only(_for_choosing(examples, rng))
    head.set_landmarks(chosen.features[chosen.rows])
    kernels = _centred(torch.cat([head.kernels(part) for part in _batches(chosen)], 1))
    sizes = kernels.diagonal(dim1=1, dim2=2).mean(1)
    # A kernel that is the same for all clips, as that of motion where nothing moves, says nothing.
    sizes = torch.where(sizes > 1e-3, sizes, torch.inf)
    choice = _choose(kernels / sizes[:, None, None], chosen, priors)
    head.kernel_weights = choice.weights / sizes
    if len(examples.rows) > len(chosen.rows):
        spread = torch.from_numpy(_evenly_by_class(examples, rng)[:MOST_LANDMARKS]).sort().values
        head.set_landmarks(examples.features[examples.rows[spread]])
        own = torch.cat([head.similarities(part) for part in _batches(examples.only(spread))])
        _solve(head, own, (head.similarities(part) for part in _batches(examples)), examples, choice)
    else:
        own = torch.cat([head.similarities(part) for part in _batches(chosen)])
        _solve(head, own, iter([own]), chosen, choice)
    return choice


def logits_of(head: KernelHead, features: Tensor, rows: Tensor) -> Tensor:
    return torch.cat([head(features[part]) for part in rows.split(_ROWS_AT_ONCE)])


def _batches(examples: Examples) -> Iterator[Tensor]:
    return (examples.features[rows] for rows in examples.rows.split(_ROWS_AT_ONCE))


def _centred(kernels: Tensor) -> Tensor:
    kernels = kernels - kernels.mean(-1, keepdim=True)
    return kernels - kernels.mean(-2, keepdim=True)


def _evenly_by_class(examples: Examples, rng: np.random.Generator) -> np.ndarray:
    """Returns the examples' places in a random order in which the classes take turns."""
    first = examples.labels[examples.rows].byte().argmax(1).numpy()
    order = np.lexsort((rng.random(len(first)), first))
    turns = np.arange(len(first)) - np.searchsorted(first[order], first[order])
    return order[np.argsort(turns, kind="stable")]


def _for_choosing(examples: Examples, rng: np.random.Generator) -> np.ndarray:
    """Choosing takes cubic time, so of a large set it takes some clips of each of some classes."""
    if len(examples.rows) <= _MOST_FOR_CHOOSING:
        return np.arange(len(examples.rows))
    first, order = examples.labels[examples.rows].byte().argmax(1).numpy(), _evenly_by_class(examples, rng)
    classes = rng.permutation(np.unique(first))
    enough = np.cumsum(np.minimum(np.bincount(first)[classes], _FEWEST_A_CLASS)) <= _MOST_FOR_CHOOSING
    return np.sort(order[np.isin(first[order], classes[enough])][:_MOST_FOR_CHOOSING])


class _Regression(NamedTuple):
    targets: Tensor
    commonness: Tensor
    """For each clip, how common its class is. Dividing its loss by this makes all classes count alike."""
    frequencies: Tensor
    """For each class, the logit of its frequency."""

    @classmethod
    def of(cls, examples: Examples) -> "_Regression":
        labels = examples.labels[examples.rows].float()
        counts = labels.sum(0)
        if examples.multi_label:
            rate = (counts + 0.5) / (len(labels) + 1)
            return cls(labels - labels.mean(0), torch.ones(len(labels)), rate.logit())
        present, labels = counts > 0, F.normalize(labels, p=1)
        commonness = labels @ counts / counts[present].mean()
        return cls(labels - present / present.sum(), commonness, (counts + 1e-9).log())

    def bias(self, choice: Choice, multi_label: bool) -> Tensor:
        if multi_label:
            return 2 * choice.frequency_weight * self.frequencies
        return torch.where(self.frequencies < -10, -30, choice.frequency_weight * self.frequencies)


def _choose(kernels: Tensor, examples: Examples, priors: Tensor) -> Choice:
    regression, labels = _Regression.of(examples), examples.labels[examples.rows].float()
    groups = examples.groups[examples.rows]
    together = (groups[:, None] == groups).float()
    # A clip whose class lies in its own group alone cannot be predicted, and must not teach doubt.
    judged = ((labels.sum(0) - together @ labels > 0) | (labels == 0)).all(1) | examples.multi_label
    shifts = [torch.zeros(size, requires_grad=True) for size in (len(priors), 1, 1, 1)]

    def current() -> Choice:
        weights, penalty, scale, frequency = shifts
        return Choice(
            (priors.log() + weights).softmax(0),
            _PENALTY * penalty.exp(),
            _SCALE * scale.exp(),
            0.5 + frequency,
        )

    def loss() -> Tensor:
        optimiser.zero_grad()
        choice = current()
        system = torch.tensordot(choice.weights, kernels, 1) + torch.diag(
            choice.penalty * regression.commonness + 1e-4
        )
        inverse = torch.linalg.inv(system)
        held_out = regression.targets - torch.linalg.solve(inverse * together, inverse @ regression.targets)
        logits = (choice.scale * held_out + regression.bias(choice, examples.multi_label))[judged]
        if examples.multi_label:
            misfit = F.binary_cross_entropy_with_logits(logits, labels[judged], reduction="sum")
        else:
            misfit = F.cross_entropy(logits, F.normalize(labels[judged], p=1), reduction="sum")
        total = (misfit + _TRUST_IN_PRIORS @ torch.stack([shift.square().sum() for shift in shifts])) / len(
            labels
        )
        total.backward()
        return total

    optimiser = torch.optim.LBFGS(shifts, max_iter=15, tolerance_change=1e-4, line_search_fn="strong_wolfe")
    if judged.any() and len(groups.unique()) > 1:
        optimiser.step(loss)
    return Choice(*(part.detach() for part in current()))


def _solve(
    head: KernelHead, own: Tensor, blocks: Iterator[Tensor], examples: Examples, choice: Choice
) -> None:
    """Ridge regression on Nyström features, which is exact kernel ridge where every clip is a landmark.

    `own` is the kernel among the landmarks, and `blocks` are its rows for all the examples.
    """
    regression, own = _Regression.of(examples), own.double()
    values, vectors = torch.linalg.eigh(_centred(own))
    kept = values > 1e-6 * values[-1].clamp(min=1e-3)
    whitening, centre = vectors[:, kept] / values[kept].sqrt(), own.mean(0)
    gram = torch.eye(whitening.shape[1], dtype=torch.float64) * choice.penalty
    moments, first = torch.zeros(len(gram), regression.targets.shape[1], dtype=torch.float64), 0
    for block in blocks:
        rows, first = slice(first, first + len(block)), first + len(block)
        features = (block.double() - centre) @ whitening
        weighted = features.T / regression.commonness[rows]
        gram += weighted @ features
        moments += weighted @ regression.targets[rows].double()
    coefficients = whitening @ torch.linalg.solve(gram, moments) * choice.scale
    head.coefficients = coefficients.float()
    head.bias = (regression.bias(choice, examples.multi_label) - centre @ coefficients).float()


def group_numbers(sets: Sequence[list[int]], count: int) -> np.ndarray:
    """Returns the number of the set that each of `count` clips is in."""
    numbers = np.zeros(count, np.int64)
    for number, members in enumerate(sets):
        numbers[members] = number
    return numbers
