"""Which candidates can still win, given their scores on the first folds."""

import numpy as np
from scipy import special

FIRST_LOOK = 2
_CONFIDENCE = 0.99
_PRIOR_FOLDS = 2  # how many folds' worth of belief the field's median variance gets
_INDIFFERENCE = 0.5  # a win by less than this many standard errors is not worth waiting for
_TRIAL_CONFIDENCE = 0.95  # from the second fold on
_PRIOR_TRIALS = 4  # like _PRIOR_FOLDS
_RECENT_TRIALS = 30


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


class Challenge:
    """Trials come one by one, and each races against the best that has run every fold."""

    def __init__(self, n_splits: int) -> None:
        self._n_splits = n_splits
        self._best: np.ndarray | None = None
        self._seen: list[np.ndarray] = []
        self._variances: list[float] = []  # of their gaps to the best

    def add(self, scores: np.ndarray) -> None:
        """Of a trial that has ended."""
        if (
            len(scores) < FIRST_LOOK
            or len(scores) > self._n_splits
            or not np.isfinite(scores).all()
        ):
            return
        self._seen = [*self._seen[-_RECENT_TRIALS:], scores]
        is_whole = len(scores) == self._n_splits
        if is_whole and (self._best is None or scores.mean() > self._best.mean()):
            self._best = scores
        if (best := self._best) is not None:
            variances = (float((best[: len(each)] - each).var(ddof=1)) for each in self._seen)
            self._variances = [each for each in variances if each > 0]

    def can_win(self, scores: np.ndarray) -> bool:
        """As in `survivors`, but any win counts. Given earlier trials, one fold may tell."""
        n_run, prior = len(scores), min(_PRIOR_TRIALS, len(self._variances))
        if self._best is None or (freedom := prior + n_run - 1) < 2:
            return True
        gaps, typical = self._best[:n_run] - scores, np.median(self._variances or [0])
        shrunk = (prior * typical + n_run * gaps.var()) / freedom
        confidence = _TRIAL_CONFIDENCE if n_run >= FIRST_LOOK else _CONFIDENCE
        reach = special.stdtrit(freedom, confidence) * np.sqrt(
            shrunk * (1 / n_run - 1 / self._n_splits)
        )
        return bool(gaps.mean() < reach)
