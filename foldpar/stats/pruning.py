"""Which candidates are hopeless, given their learning curves so far."""

from __future__ import annotations

import math
from collections.abc import Iterable
from statistics import fmean, median
from typing import NamedTuple

_FIRST_LOOK = 3  # steps
_WARM_UP = 0.15  # of a whole fit
_BLIND_WARM_UP = 10  # steps, while the length of a fit is not known
_BLIND_DOUBLINGS = 3  # of the steps so far that are then taken to remain
_SMOOTHING = 0.2  # the latest share of a curve, whose mean is its level
_KEPT = 0.3  # of the candidates, after one fold; half as many after two, and so on
_FAR_JITTERS = 8
_FAR_SHARE = 0.25  # of what the rival has gained on a typical first step
_RECENT = 10  # steps, by which jitter is judged


class Curve:
    """What one fit has reported; higher is better. Values that are not finite are left out."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self.n_steps = 0
        self.has_ended = False
        self._sums = [0.0]

    def extend(self, values: Iterable[float]) -> None:
        for value in values:
            self.n_steps += 1
            if math.isfinite(value):
                self.values.append(value)
                self._sums.append(self._sums[-1] + value)

    def level(self, step: int) -> float:
        """A fit that stopped early keeps its last level."""
        last = min(step, len(self.values))
        width = math.ceil(_SMOOTHING * last)
        return (self._sums[last] - self._sums[last - width]) / width

    def jitter(self, step: int) -> float:
        """About the standard deviation of a value around the trend."""
        last = min(step, len(self.values))
        recent = self.values[max(last - _RECENT, 0) : last]
        triples = zip(recent, recent[1:], recent[2:], strict=False)
        return fmean([abs(a - 2 * b + c) / 2 for a, b, c in triples] or [0])


class _Lead(NamedTuple):
    """Of a rival that is expected to end ahead, on the folds that both have begun."""

    n_folds: float  # those that are still running count in part
    is_far: bool
    is_ripe: bool  # enough to rank the two


class Pruner:
    """Compares candidates at equal fold and step.

    A candidate is hopeless once it is far behind one rival, or behind as many as are to be kept.
    """

    def __init__(self, candidates: list[int]) -> None:
        self.curves: dict[int, dict[int, Curve]] = {each: {} for each in candidates}
        self.horizon: float | None = None  # the steps of a whole fit
        self._n_kept = _KEPT * len(candidates)

    def hopeless(self, suspects: Iterable[int]) -> list[int]:
        """Those of them that are. They are no longer rivals."""
        judged, found = sorted(self.curves.keys() & suspects, reverse=True), []
        starts = self._typical_starts() if judged else {}
        for each in judged:
            if self.curves[each] and self._is_beaten(each, starts):
                found.append(each)
                del self.curves[each]
        return found

    def _typical_starts(self) -> dict[int, float]:
        starts: dict[int, list[float]] = {}
        for curves in self.curves.values():
            for split, curve in curves.items():
                starts.setdefault(split, []).extend(curve.values[:1])
        return {split: median(values) for split, values in starts.items() if values}

    def _is_beaten(self, candidate: int, starts: dict[int, float]) -> bool:
        rivals = (each for each, curves in self.curves.items() if curves)
        leads = list(filter(None, (self._lead(each, candidate, starts) for each in rivals)))
        evidence = sorted((each.n_folds for each in leads if each.is_ripe), reverse=True)
        is_outranked = any(n * max(folds, 1) >= self._n_kept for n, folds in enumerate(evidence, 1))
        return is_outranked or any(each.is_far for each in leads)

    def _lead(self, rival: int, candidate: int, starts: dict[int, float]) -> _Lead | None:
        """None unless it is ahead."""
        rows, is_ripe = [], False
        for split, theirs in self.curves[rival].items():
            mine = self.curves[candidate].get(split)
            if mine is None or not theirs.values:
                continue
            running = [each.n_steps for each in (mine, theirs) if not each.has_ended]
            step = min(running, default=max(mine.n_steps, theirs.n_steps))
            if not mine.n_steps or (running and step < self._first_look()):
                continue
            if not mine.values:
                return _Lead(1, is_far=True, is_ripe=True)
            is_ripe |= not running or bool(self.horizon) or step >= _BLIND_WARM_UP
            doublings = self._doublings_after(step) if running else 0
            jitter = math.hypot(mine.jitter(step), theirs.jitter(step))
            far = max(_FAR_JITTERS * jitter, _FAR_SHARE * (theirs.level(step) - starts[split]))
            rows.append((_final_gap(theirs, mine, step, doublings), far, 2**-doublings))
        if not rows:
            return None
        gaps, fars, shares = zip(*rows, strict=True)
        gap = fmean(gaps, shares)
        return _Lead(sum(shares), gap > fmean(fars, shares), is_ripe) if gap > 0 else None

    def _first_look(self) -> float:
        return max(_FIRST_LOOK, _WARM_UP * (self.horizon or 0))

    def _doublings_after(self, step: int) -> float:
        return math.log2(max(self.horizon / step, 1)) if self.horizon else _BLIND_DOUBLINGS


def _final_gap(ahead: Curve, behind: Curve, step: int, doublings: float) -> float:
    """A gap that is closing is taken to close by as much again whenever the steps double."""
    then, now = (ahead.level(each) - behind.level(each) for each in (math.ceil(step / 2), step))
    return now - doublings * max(then - now, 0)
