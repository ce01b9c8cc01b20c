"""`permutation_test_score`."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from foldpar.internals.sklearn import check_arguments, take_rows
from foldpar.planning.call import Call
from foldpar.planning.estimators import scorer_for
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.nesting import run_jobs
from foldpar.planning.splitting import split
from foldpar.splits import RowShelf, Split
from foldpar.types import CV, Estimator, Metrics, RandomState, Rows


def permutation_test_score(
    estimator: Estimator,
    X: Rows,
    y: Rows | None,
    *,
    groups: Rows | None = None,
    cv: CV = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: RandomState = 0,
    verbose: int = 0,
    scoring: Metrics = None,
    params: dict[str, Any] | None = None,
    executor: ExecutorLike = None,
) -> tuple[float, np.ndarray, float]:
    """Compare a cross-validated score with those on shuffled targets.

    Takes the arguments of `sklearn.model_selection.permutation_test_score`, and `executor` as
    in `cross_validate`. Every fold of every permutation is a task of its own.

    Returns
    -------
    score : float
    permutation_scores : ndarray of shape (n_permutations,)
    pvalue : float

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> score, by_chance, p = permutation_test_score(GaussianNB(), X, y, n_permutations=9)
    >>> float(p)
    0.1
    """
    check_arguments("permutation_test_score", arguments := dict(locals()))
    with Call.on(estimator, arguments) as call:
        scorer = scorer_for(estimator, scoring)
        builder = JobBuilder(
            call,
            "permutation_test_score",
            estimator,
            cv=cv,
            scorer=scorer,
            params=params,
            error_score="raise",
        )
        splitting = builder.split()
        with call.draws.of("permutations"):
            rounds = _permuted(builder, groups, n_permutations, check_random_state(random_state))
        rounds.insert(0, list(splitting.splits.values()))
        splits = dict(enumerate(each for some in rounds for each in some))
        job = builder.job(builder.recipe(), splitting._replace(splits=splits), call.draws.seed())
        (records,) = run_jobs((builder, job))
    scores = iter([records[0, index].test for index in splits])
    means = np.array([np.mean([next(scores) for _ in some]) for some in rounds])
    return means[0], means[1:], (np.sum(means[1:] >= means[0]) + 1.0) / (n_permutations + 1)


def _permuted(builder: JobBuilder, groups: Any, count: int, generator: Any) -> list[list[Split]]:
    """The splits of each permutation: a stratified splitter depends on the shuffled y."""
    data = builder.call.data
    members = [np.arange(data.n_rows)]
    if groups is not None:
        members = [
            np.flatnonzero(np.asarray(data.groups) == each) for each in np.unique(data.groups)
        ]
        if all(len(np.unique(np.asarray(data.y)[rows], axis=None)) == 1 for rows in members):
            warnings.warn(
                "Each group in `groups` has a single value of `y`, so shuffling within groups "
                "changes nothing and the p-value means nothing.",
                stacklevel=3,
            )
    shelf, rounds = RowShelf(data.n_rows), []
    for _ in range(count):
        order = np.arange(data.n_rows)
        for rows in members:
            order[rows] = generator.permutation(rows)
        shuffled = take_rows(data.y, order)
        splits = split(builder.splitter, data.X, shuffled, builder.routed.split, shelf=shelf).splits
        stored = shelf.put(order)
        rounds.append([each._replace(y_order=stored) for each in splits.values()])
    return rounds
