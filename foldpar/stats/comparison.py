"""Compare models by their scores on the same splits."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from foldpar.stats.scheme import Scheme
from foldpar.stats.summary import Summary, summarise
from foldpar.stored_names import stored


@stored
class Difference(NamedTuple):
    """One model against another. Figures that the splits cannot support are NaN.

    Attributes
    ----------
    mean : float
        Of the first model's score less the second's.
    low, high : float
        Its 95% interval, not adjusted for the number of pairs.
    p_value, p_adjusted : float
        Two-sided; the second by Holm's method over all pairs.
    p_better, p_equivalent, p_worse : float
        Posterior probabilities for the first model, given a rope.
    """

    mean: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan
    p_adjusted: float = math.nan
    p_better: float = math.nan
    p_equivalent: float = math.nan
    p_worse: float = math.nan


def differences(
    scores: dict[str, np.ndarray], scheme: Scheme, rope: float | None, sign: int = 1
) -> dict[tuple[str, str], Difference]:
    """Every ordered pair. `sign` is -1 where lower scores are better."""
    found = {
        (first, second): _difference(summarise(scores[first] - scores[second], scheme), rope, sign)
        for first, second in itertools.permutations(scores, 2)
    }
    # Over all pairs, and not only those with the winner: the data chose the winner.
    pairs = list(itertools.combinations(scores, 2))
    for pair, adjusted in zip(pairs, holm([found[pair].p_value for pair in pairs]), strict=True):
        for first, second in (pair, pair[::-1]):
            found[first, second] = found[first, second]._replace(p_adjusted=float(adjusted))
    return found


def _difference(gap: Summary, rope: float | None, sign: int) -> Difference:
    if math.isnan(gap.standard_error):
        return Difference(gap.mean)

    def chance_above(threshold: float, mean: float) -> float:
        if gap.standard_error == 0:
            return 0.5 if mean == threshold == 0 else float(mean > threshold)
        return float(special.stdtr(gap.degrees_of_freedom, (mean - threshold) / gap.standard_error))

    difference = Difference(gap.mean, *gap.interval(), 2 * chance_above(0, -abs(gap.mean)))
    if rope is None:
        return difference
    better, worse = chance_above(rope, sign * gap.mean), chance_above(rope, -sign * gap.mean)
    equivalent = max(0.0, 1 - better - worse)
    return difference._replace(p_better=better, p_equivalent=equivalent, p_worse=worse)


def holm(p_values: list[float]) -> np.ndarray:
    values = np.asarray(p_values)
    order = np.argsort(values)  # NaN goes last, and stays NaN
    adjusted = np.empty(len(values))
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return np.minimum(adjusted, 1)
