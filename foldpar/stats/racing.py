"""Which candidates can still win, given their scores on the first folds."""

import numpy as np
from scipy import special

FIRST_LOOK = 2
_CONFIDENCE = 0.99
_PRIOR_FOLDS = 2  # how many folds' worth of belief the field's median variance gets
_INDIFFERENCE = 0.5  # a win by less than this many standard errors is not worth waiting for


def survivors(scores: np.ndarray, n_splits: int) -> np.ndarray:
    """A mask over the rows of `scores`, which is live candidates by folds run; higher is better.

    A candidate goes when the remaining folds are unlikely to put it clearly ahead of the leader.
    For exchangeable folds, the final gap differs from the gap after m of K folds with variance
    v (1/m - 1/K). A few folds say little of v, so it is shrunk towards the field's median.
    """
    n_run = scores.shape[1]
    is_alive: np.ndarray = np.isfinite(scores).all(axis=1)
    if n_run < FIRST_LOOK or n_run == n_splits or not is_alive.any():
        return np.ones(len(scores), dtype=bool)
    sound = scores[is_alive]
    leader = sound.mean(axis=1).argmax()
    gaps = sound[leader] - sound
    variances = gaps.var(axis=1, ddof=1)
    varied = variances[variances > (1e-9 * np.abs(sound).max(axis=1)) ** 2]
    if len(varied):
        prior, typical = min(_PRIOR_FOLDS, len(varied) - 1), np.median(varied)
        freedom = prior + n_run - 1
        shrunk = (prior * typical + (n_run - 1) * variances) / freedom
        reach = special.stdtrit(freedom, _CONFIDENCE) * np.sqrt(shrunk * (1 / n_run - 1 / n_splits))
        margin = _INDIFFERENCE * np.sqrt(min(typical, sound[leader].var(ddof=1)) / n_splits)
        can_win = (gaps.mean(axis=1) + margin <= reach) | (reach == 0)
        can_win[leader] = True
        is_alive[is_alive.copy()] = can_win
    return is_alive
