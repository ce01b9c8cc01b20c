"""K-fold for ridge and least squares on tall data: read each row once, for all folds.

A training fold's scatter is merged from those of the other blocks. Subtracting the test block from
the whole would be simpler, but one outlier in it would cancel every digit.
"""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldpar.sharing.rule import require, require_memory
from foldpar.sharing.rules.ridge_problem import FoldFit, Problem
from foldpar.tasks.data import FoldData

FEWEST_ROWS = 10_000
_ROWS_AT_ONCE = 2000  # a copy of so many stays in the cache


class _Moments(NamedTuple):
    """Of the columns of X and y together."""

    size: int = 0
    mean: Any = 0.0
    scatter: Any = 0.0

    def merged(self, other: _Moments) -> _Moments:
        if not self.size or not other.size:
            return self if self.size else other
        size, gap = self.size + other.size, other.mean - self.mean
        between = np.outer(gap, gap * (self.size * other.size / size))
        mean = self.mean + gap * (other.size / size)
        return _Moments(size, mean, self.scatter + other.scatter + between)


def fit(problem: Problem, folds: Sequence[FoldData]) -> Iterator[FoldFit]:
    n_rows, n_columns = problem.X.shape
    require(n_rows >= 10 * n_columns, "X is too wide")
    require_memory(24 * len(folds) * n_columns**2, problem.n_workers)
    untested, together = np.ones(n_rows, dtype=bool), list[FoldData]()
    for fold in folds:
        if not untested[fold.rows("test")].all():  # the next repeat begins
            yield from _fit_disjoint(problem, together, untested)
            untested[:], together = True, []
        untested[fold.rows("test")] = False
        together.append(fold)
    yield from _fit_disjoint(problem, together, untested)


def _fit_disjoint(
    problem: Problem, folds: list[FoldData], untested: np.ndarray
) -> Iterator[FoldFit]:
    started = time.perf_counter()
    blocks = [_moments(problem, fold.rows("test")) for fold in folds]
    rest = _moments(problem, np.flatnonzero(untested))
    n_counted = rest.size + sum(block.size for block in blocks)
    require(n_counted == len(untested), "a row is tested twice in one fold")
    before = itertools.accumulate(blocks, _Moments.merged, initial=rest)
    after = list(itertools.accumulate(blocks[:0:-1], _Moments.merged, initial=_Moments()))[::-1]
    seconds = time.perf_counter() - started
    for fold, earlier, later in zip(folds, before, after, strict=False):
        for candidate, values in _predictions(problem, earlier.merged(later), fold.rows("test")):
            yield problem.fit_of(fold, candidate, values, seconds)


def _moments(problem: Problem, rows: np.ndarray) -> _Moments:
    def of(chunk: np.ndarray) -> _Moments:
        columns = np.column_stack([problem.X[chunk], problem.y[chunk]])
        mean = columns.mean(axis=0)
        columns -= mean
        return _Moments(len(chunk), mean, columns.T @ columns)

    chunks = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return functools.reduce(_Moments.merged, map(of, chunks), _Moments())


def _predictions(problem: Problem, training: _Moments, test: np.ndarray) -> Any:
    size, mean, scatter = training
    spreads, width = np.sqrt(scatter.diagonal() / size), problem.X.shape[1]
    if not problem.has_intercept:
        mean, scatter = 0 * mean, scatter + size * np.outer(mean, mean)
    eigenvalues, basis = np.linalg.eigh(scatter[:width, :width])
    problem.check_digits(eigenvalues, training.mean, spreads)
    rotated = basis.T @ scatter[:width, width:]
    shrunk = [rotated / (eigenvalues + alpha)[:, None] for alpha in problem.alphas.values()]
    values = (problem.X[test] - mean[:width]) @ (basis @ np.hstack(shrunk))
    shape = len(test), *problem.y.shape[1:]
    own = ((each + mean[width:]).reshape(shape) for each in np.hsplit(values, len(shrunk)))
    return zip(problem.alphas, own, strict=True)
