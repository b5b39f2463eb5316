"""Judging whether two lined-up signals come from the same footage.

One camera makes all its clips look alike, so likeness proves nothing. Copies also move alike, in detail:
what is left when one signal is subtracted from the other must be small beside the motion that they share.
The constants are fitted to generated copies and to the most alike unrelated clips of real data sets.
"""

import math

import numpy as np
from numpy.typing import NDArray

from kinema.video.fingerprint import CHANNELS

Signal = NDArray[np.floating]
"""Samples by channels."""
NO_EVIDENCE = -math.inf

_BLOCK_SECONDS, _SHORTEST_BLOCK = 2.0, 4
_MOMENT_SECONDS, _FEWEST_MOMENTS = 0.12, 2.0
_LEAST_MOTION = 0.6
_LARGE_STEP, _WORTH_OF_A_STEP = 30.0, 0.25


def energy(signal: Signal) -> NDArray[np.floating]:
    """Returns the mean square over the channels."""
    return np.einsum("...c,...c->...", signal, signal) / CHANNELS


def margin(one: Signal, other: Signal, rounding: NDArray[np.floating], step: float) -> float:
    """Returns log(the residual that a copy may have / the residual found), which is positive for a copy.

    `rounding` is the variance that storing added to each sample's difference, and `step` is in real seconds.
    """
    common, difference = (one + other) / 2, one - other
    moments = _moments(common, difference, rounding, step)
    if moments < _FEWEST_MOMENTS:
        return NO_EVIDENCE
    # Motion is measured within blocks of a few seconds, and coarsely rounded samples count for less.
    weights = 1 / (rounding + rounding.mean() + 4)
    block_length = max(_BLOCK_SECONDS / step, _SHORTEST_BLOCK)
    blocks = np.arange(len(one)) * max(1, round(len(one) / block_length)) // len(one)
    motion = common - _block_means(common, weights, blocks)
    offset = _block_means(difference, weights, blocks)
    # Idle blocks count for little, so that hours of them do not drown a few seconds of action.
    weights *= np.sqrt(_block_means(energy(motion)[:, None], weights, blocks)[:, 0] + 1e-3)
    weights /= weights.sum()

    noise = weights @ rounding
    # Rounding is no disagreement, but it could hide some, so part of it stays in the residual.
    residual = math.sqrt(max(weights @ energy(difference - offset) - noise, 0) + noise / 4 + 0.05)
    # Multiplying one signal's motion by the other's leaves out the noise that only one of them has.
    apart = (difference - offset) / 2
    covariance = ((motion + apart).T * weights) @ (motion - apart)
    variances = np.linalg.eigvalsh(covariance + covariance.T) / (2 * CHANNELS)
    # Flicker, a fade, a blinking lamp and much of a repeated exercise lie along one direction alone.
    # So detail is the motion without its strongest direction, and fine detail without its three strongest.
    total, detail, fine_detail = (
        math.sqrt(max(variances[:count].sum() - noise / 2, 1e-4)) for count in (None, -1, -3)
    )
    scene, mismatch = math.sqrt(weights @ energy(common)), math.sqrt(weights @ energy(offset))
    if detail < _LEAST_MOTION + 0.03 * total:
        return NO_EVIDENCE
    # Copying shifts the still part of the picture a little. More than that is another scene or actor.
    residual = math.hypot(residual, max(mismatch - 4 - 0.08 * scene, 0))
    # A codec's error grows more slowly than the motion. Unrelated clips never agree in their finest detail.
    allowed = max(min(1.25 * total**0.1 * detail**0.55, 0.6 * total), 0.8 * fine_detail)
    return math.log(allowed / residual) + 0.6 * (0.3 - moments**-0.5)


def _block_means(values: Signal, weights: NDArray[np.floating], blocks: NDArray[np.integer]) -> Signal:
    """Replaces each sample with the weighted mean of its block."""
    starts = np.searchsorted(blocks, np.arange(blocks[-1] + 1))
    means = np.add.reduceat(values * weights[:, None], starts) / np.add.reduceat(weights, starts)[:, None]
    return means[blocks]


def _moments(common: Signal, difference: Signal, rounding: NDArray[np.floating], step: float) -> float:
    """Counts the moments at which both signals change in the same way.

    A change must last, because a codec's key frames and a clock in the picture make lone steps. A large step
    counts a little: a few of them may be title cards, but many are footage whose frames are repeated.
    """
    lag = max(1, min(round(_MOMENT_SECONDS / step), (len(common) - 1) // 3))
    shared, apart = (energy(signal[lag:] - signal[:-lag]) for signal in (common, difference))
    moving = shared > apart + rounding[lag:] + rounding[:-lag] + _LEAST_MOTION**2
    lasting = moving[lag:] & moving[:-lag]
    # After a large step a codec goes on refining the picture, which is no motion.
    lasting &= np.minimum(shared[lag:], shared[:-lag]) > np.maximum(shared[lag:], shared[:-lag]) / 100
    counted = np.where(moving & (shared > _LARGE_STEP**2), _WORTH_OF_A_STEP, 0)
    counted[lag:][lasting] = counted[:-lag][lasting] = 1
    by_chance = 0.02 * np.count_nonzero(apart > _LEAST_MOTION**2)
    return float(counted.sum() - by_chance) / lag
