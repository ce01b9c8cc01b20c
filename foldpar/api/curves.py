"""`learning_curve` and `validation_curve`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from foldpar.internals.sklearn import absolute_sizes, check_arguments
from foldpar.planning.announcing import announcer, report_failures
from foldpar.planning.call import Call
from foldpar.planning.estimators import scorer_for
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.nesting import run_jobs
from foldpar.planning.splitting import Splitting
from foldpar.recipes.incremental import IncrementalRecipe
from foldpar.splits import RowShelf
from foldpar.tasks.job import Job
from foldpar.types import CV, ErrorScore, Estimator, Metrics, RandomState, Rows

_FIVE_SIZES = np.linspace(0.1, 1.0, 5)


def learning_curve(
    estimator: Estimator,
    X: Rows,
    y: Rows | None,
    *,
    groups: Rows | None = None,
    train_sizes: ArrayLike = _FIVE_SIZES,
    cv: CV = None,
    scoring: Metrics = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: RandomState = None,
    error_score: ErrorScore = np.nan,
    return_times: bool = False,
    params: dict[str, Any] | None = None,
    executor: ExecutorLike = None,
) -> tuple[np.ndarray, ...]:
    """Score an estimator on growing parts of each training fold.

    Takes the arguments of `sklearn.model_selection.learning_curve`, and `executor` as in
    `cross_validate`.

    Returns
    -------
    sizes : ndarray of shape (n_sizes,)
    train_scores, test_scores : ndarray of shape (n_sizes, n_splits)
    fit_times, score_times : ndarray of shape (n_sizes, n_splits)
        Only with `return_times`.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> sizes, train, test = learning_curve(tree, X, y, train_sizes=[60, 120])
    >>> sizes.tolist(), test.shape
    ([60, 120], (2, 5))
    """
    check_arguments("learning_curve", arguments := dict(locals()))
    if exploit_incremental_learning and not hasattr(estimator, "partial_fit"):
        raise ValueError("exploit_incremental_learning needs an estimator with partial_fit.")
    with Call.on(estimator, arguments) as call:
        builder = JobBuilder(
            call,
            "learning_curve",
            estimator,
            cv=cv,
            scorer=scorer_for(estimator, scoring),
            params=params,
            error_score=error_score,
            method="partial_fit" if exploit_incremental_learning else "fit",
        )
        splitting = builder.split()
        sizes = absolute_sizes(train_sizes, splitting.splits[0].n_train)
        if verbose > 0:
            print(f"[learning_curve] Training set sizes: {sizes}")
        with call.draws.of("order"):
            generator = check_random_state(random_state) if shuffle else None
            cuts = [None] if exploit_incremental_learning else sizes.tolist()
            splittings = _truncated(splitting, cuts, generator)
        seed = call.draws.seed()
        if exploit_incremental_learning:
            job = _incremental_job(builder, splittings[0], seed, sizes.tolist())
            (records,) = run_jobs((builder, job))
            curve = np.transpose([records[0, index].extras["curve"] for index in job.splits])
        else:
            recipe = builder.recipe(train_scores=True)
            announce = announcer(verbose, len(splitting.splits), train=True)
            jobs = [builder.job(recipe, each, seed, on_record=announce) for each in splittings]
            by_size = run_jobs(*((builder, job) for job in jobs))
            table = [[records[0, index] for index in splitting.splits] for records in by_size]
            report_failures([each for row in table for each in row], error_score)
            curve = _columns(table, "train", "test", "fit_time", "score_time")
    return sizes, *curve[: 4 if return_times else 2]


def _truncated(splitting: Splitting, sizes: list[Any], generator: Any) -> list[Splitting]:
    """For each size, the same splits with only so many training rows."""
    shelf = RowShelf(splitting.scheme.n_rows)
    splittings = [Splitting({}, splitting.scheme) for _ in sizes]
    for index, split in splitting.splits.items():
        train = split.indices()[0]
        train = train if generator is None else generator.permutation(train)
        for size, each in zip(sizes, splittings, strict=True):
            each.splits[index] = split._replace(train=shelf.put(train[:size]))
    return splittings


def _incremental_job(builder: JobBuilder, splitting: Splitting, seed: int, sizes: list[int]) -> Job:
    data = builder.call.data
    classes = {"classes": np.unique(data.y)} if is_classifier(builder.estimator) else {}
    fit_params = data.metadata(builder.routed.fit)
    assert builder.scoring is not None
    recipe = IncrementalRecipe(builder.estimator, fit_params, classes, builder.scoring, sizes)
    # As in scikit-learn, `error_score` serves only the scorer here.
    return builder.job(recipe, splitting, seed, raises=True)


def _columns(table: list[list[Any]], *names: str) -> np.ndarray:
    return np.array(
        [[[getattr(each, name) for each in row] for row in table] for name in names], float
    )


def validation_curve(
    estimator: Estimator,
    X: Rows,
    y: Rows | None,
    *,
    param_name: str,
    param_range: Iterable[object],
    groups: Rows | None = None,
    cv: CV = None,
    scoring: Metrics = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: ErrorScore = np.nan,
    params: dict[str, Any] | None = None,
    executor: ExecutorLike = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Score an estimator for each value of one parameter, sharing work as a search does.

    Takes the arguments of `sklearn.model_selection.validation_curve`, and `executor` as in
    `cross_validate`.

    Returns
    -------
    train_scores, test_scores : ndarray of shape (n_values, n_splits)

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> train, test = validation_curve(tree, X, y, param_name="max_depth", param_range=[1, 2])
    >>> test.mean(axis=1).round(2).tolist()
    [0.67, 0.93]
    """
    check_arguments("validation_curve", arguments := dict(locals()))
    candidates = [{param_name: value} for value in param_range]
    if not candidates:
        raise ValueError("param_range is empty.")
    with Call.on(estimator, arguments) as call:
        scorer = scorer_for(estimator, scoring)
        builder = JobBuilder(
            call,
            "validation_curve",
            estimator,
            cv=cv,
            scorer=scorer,
            params=params,
            error_score=error_score,
        )
        splitting = builder.split()
        announce = announcer(verbose, len(splitting.splits), train=True)
        recipe, seed = builder.recipe(train_scores=True), call.draws.seed()
        job = builder.job(recipe, splitting, seed, candidates, on_record=announce)
        (records,) = run_jobs((builder, job))
    report_failures(records.values(), error_score, fatal=False)
    table = [[records[each, index] for index in job.splits] for each in range(len(candidates))]
    train_scores, test_scores = _columns(table, "train", "test")
    return train_scores, test_scores
