"""Take the optimism out of the best score of a search, by bootstrapping its folds (BBC-F)."""

import itertools
import math

import numpy as np
from scipy import special

_MOST_FOLDS_ENUMERATED = 8


def corrected_score(scores: np.ndarray, n_repeats: int = 1) -> float:
    """Choose on drawn folds and score on the others. `scores` is candidates by splits."""
    complete = scores[np.isfinite(scores).all(axis=1)]
    if not len(complete) or scores.shape[1] < 2 * n_repeats:
        return math.nan
    # Folds of different repeats share rows, so each repeat is resampled by itself.
    return float(np.mean([_of_one_repeat(part) for part in np.hsplit(complete, n_repeats)]))


def _of_one_repeat(scores: np.ndarray) -> float:
    counts, weights = _draws(scores.shape[1])
    left_out = counts == 0
    usable = left_out.any(axis=1)
    centred = scores - scores.mean(axis=0)
    in_bag = counts[usable] @ centred.T
    slack = 1e-12 * scores.shape[1] * np.abs(scores).max()  # ties go to the first, not to rounding
    winners = (in_bag >= in_bag.max(axis=1, keepdims=True) - slack).argmax(axis=1)
    outcomes = (scores[winners] * left_out[usable]).sum(axis=1) / left_out[usable].sum(axis=1)
    return float(np.average(outcomes, weights=weights[usable]))


def _draws(n_folds: int) -> tuple[np.ndarray, np.ndarray]:
    """How often each fold is drawn, and each draw's weight: all draws, or a fixed sample."""
    if n_folds <= _MOST_FOLDS_ENUMERATED:
        drawn = itertools.combinations_with_replacement(range(n_folds), n_folds)
        counts = np.array([np.bincount(each, minlength=n_folds) for each in drawn])
        return counts, 1 / special.factorial(counts).prod(axis=1)
    size = int(np.clip(5_000_000 // n_folds, 200, 4000))
    counts = np.random.default_rng(0).multinomial(n_folds, np.full(n_folds, 1 / n_folds), size)
    return counts, np.ones(size)
