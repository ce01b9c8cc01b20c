"""Reduce fold scores to a mean, a spread and an interval that allows for shared training rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import special

from foldpar.stats.scheme import Scheme
from foldpar.stored_names import stored

Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)

_METHODS = {"resampled": "corrected t", "leave-one-out": "Wald"}
_NO_METHOD = {
    "single": "one split gives one score, with no spread to go by",
    "time-ordered": "time-ordered folds are not exchangeable",
    "bootstrap": "the spread of out-of-bag scores is no measure of their mean's error",
    "some": "only some of the folds were run",
    "unknown": "how the rows were split was not stored",
}


@stored
@dataclass(frozen=True)
class Summary:
    """One metric over all folds. A fold without a score makes every figure NaN.

    Attributes
    ----------
    mean, variance, std : float
        Of the fold scores; the last two with ddof=1.
    standard_error : float
        Of the mean. NaN where no method is valid.
    method : str or None
        "corrected t" (Nadeau and Bengio), or "Wald" for leave-one-out.
    """

    mean: float
    variance: float
    std: float
    standard_error: float
    method: str | None
    scheme: Scheme = field(repr=False)
    bounds: Bounds = field(repr=False)

    @property
    def degrees_of_freedom(self) -> float:
        return math.inf if self.method == "Wald" else self.scheme.n_splits - 1

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for the expected score, clipped to the metric's range."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
        if self.method is None:
            raise ValueError(
                f"No interval is valid for {self.scheme.name}: {why_no_interval(self.scheme)}. "
                "Report the fold scores and their spread."
            )
        radius = special.stdtrit(self.degrees_of_freedom, (1 + level) / 2) * self.standard_error
        low, high = np.clip([self.mean - radius, self.mean + radius], *self.bounds)
        return float(low), float(high)


def why_no_interval(scheme: Scheme) -> str | None:
    return _NO_METHOD.get(scheme.kind)


def summarise(
    scores: Sequence[float] | np.ndarray, scheme: Scheme, bounds: Bounds = UNBOUNDED
) -> Summary:
    """Scores must come in split order, so that no digit depends on who finished first."""
    values = np.asarray(scores, dtype=float)
    count = len(values)
    with np.errstate(invalid="ignore"):
        mean = float(values.mean())
        deviations = values - mean
        # The second term takes out what rounding the mean put in: scores may be 1e9 + noise.
        squares = max(float(deviations @ deviations - deviations.sum() ** 2 / count), 0.0)
    variance = squares / (count - 1) if count > 1 else math.nan
    method = _METHODS.get(scheme.kind)
    if method == "Wald":
        error = math.sqrt(squares) / count
    else:
        error = math.sqrt(variance * (1 / count + scheme.test_to_train)) if method else math.nan
    return Summary(mean, variance, math.sqrt(variance), error, method, scheme, bounds)
