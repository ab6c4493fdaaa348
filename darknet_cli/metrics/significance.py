"""Paired tests of whether two models' scores on the same images differ by more than chance."""

import math

import numpy as np
from numpy.typing import NDArray

from darknet_cli.metrics.curves import Floats
from darknet_cli.metrics.map import MapScores

RESAMPLES = 200  # Enough for a standard error (Efron and Tibshirani, 1993).


def mcnemar(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    """The p-value of McNemar's exact test, two-sided, from the images that each classifier got right."""
    fewer, more = sorted([int((first & ~second).sum()), int((second & ~first).sum())])
    total = fewer + more
    log_outcomes = total * math.log(2) - math.lgamma(total + 1)
    tail = sum(math.exp(-math.lgamma(k + 1) - math.lgamma(total - k + 1) - log_outcomes) for k in range(fewer + 1))
    return min(1.0, 2 * tail)


def resampled_means(scores: MapScores) -> Floats:
    """mAP on bootstrap resamples of the images. The seed is fixed, so that all models get the same resamples."""
    random, count = np.random.default_rng(0), scores.images
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    return np.array([scores.weighted_mean(weights) for weights in draws])


def paired_bootstrap(difference: float, resampled_differences: Floats, images: int) -> float:
    """The two-sided p-value of a difference, by the normal approximation with the bootstrap's standard error."""
    if not difference or images < 2:
        return 1.0
    variance = float(resampled_differences.var(ddof=1)) * images / (images - 1)
    p_value = math.erfc(abs(difference) / math.sqrt(2 * variance)) if variance else 0.0
    # A few images can all favour one model by chance, and then every resample agrees.
    return max(p_value, 0.5 ** (images - 1))
