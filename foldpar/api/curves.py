"""`learning_curve` and `validation_curve`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state

from foldpar.api.fits import Fits, announcer, report_failures, title_of
from foldpar.api.routing import groups_of
from foldpar.api.run import Run, whole
from foldpar.api.splitting import Splitting
from foldpar.sklearn_private import absolute_sizes, check_arguments
from foldpar.splits import RowShelf
from foldpar.tasks.incremental import IncrementalRecipe
from foldpar.tasks.job import Job

_FIVE_SIZES = np.linspace(0.1, 1.0, 5)


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    train_sizes: Any = _FIVE_SIZES,
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: Any = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: Any = np.nan,
    return_times: bool = False,
    params: dict[str, Any] | None = None,
    executor: Any = None,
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
    """
    check_arguments("learning_curve", locals())
    if exploit_incremental_learning and not hasattr(estimator, "partial_fit"):
        raise ValueError("exploit_incremental_learning needs an estimator with partial_fit.")
    with Run(
        title_of(estimator), executor, n_jobs, X, y, groups_of(groups, params), dict(locals())
    ) as run:
        fits = Fits(
            run,
            "learning_curve",
            estimator,
            cv=cv,
            scorer=check_scoring(estimator, scoring),
            params=params,
            error_score=error_score,
            method="partial_fit" if exploit_incremental_learning else "fit",
        )
        splitting = fits.split()
        sizes = absolute_sizes(train_sizes, splitting.splits[0].n_train)
        if verbose > 0:
            print(f"[learning_curve] Training set sizes: {sizes}")
        with run.draws.of("order"):
            generator = check_random_state(random_state) if shuffle else None
            cuts = [None] if exploit_incremental_learning else sizes.tolist()
            splittings = _truncated(splitting, cuts, generator)
        seed = run.draws.seed()
        if exploit_incremental_learning:
            job = _incremental_job(fits, splittings[0], seed, sizes.tolist())
            (records,) = run.execute([whole(job)])
            curve = np.transpose([records[0, index].extras["curve"] for index in job.splits])
        else:
            recipe = fits.recipe(train_scores=True)
            announce = announcer(verbose, len(splitting.splits), train=True)
            jobs = [fits.job(recipe, each, seed, finish=announce) for each in splittings]
            by_size = run.execute([whole(job) for job in jobs])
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


def _incremental_job(fits: Fits, splitting: Splitting, seed: int, sizes: list[int]) -> Job:
    data = fits.run.data
    classes = {"classes": np.unique(data.y)} if is_classifier(fits.estimator) else {}
    fit_params = data.metadata(fits.routed.fit)
    recipe = IncrementalRecipe(fits.estimator, fit_params, classes, fits.scoring, sizes)
    job = fits.job(recipe, splitting, seed)
    job.raises = True  # as in scikit-learn, `error_score` serves only the scorer here
    return job


def _columns(table: list[list[Any]], *names: str) -> np.ndarray:
    return np.array(
        [[[getattr(each, name) for each in row] for row in table] for name in names], float
    )


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: Any = "all",
    verbose: int = 0,
    error_score: Any = np.nan,
    params: dict[str, Any] | None = None,
    executor: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Score an estimator for each value of one parameter, sharing work as a search does.

    Takes the arguments of `sklearn.model_selection.validation_curve`, and `executor` as in
    `cross_validate`.

    Returns
    -------
    train_scores, test_scores : ndarray of shape (n_values, n_splits)
    """
    check_arguments("validation_curve", locals())
    candidates = [{param_name: value} for value in param_range]
    if not candidates:
        raise ValueError("param_range is empty.")
    with Run(
        title_of(estimator), executor, n_jobs, X, y, groups_of(groups, params), dict(locals())
    ) as run:
        scorer = check_scoring(estimator, scoring)
        options = {"cv": cv, "scorer": scorer, "params": params, "error_score": error_score}
        fits = Fits(run, "validation_curve", estimator, **options)
        splitting = fits.split()
        job = fits.job(
            fits.recipe(train_scores=True), splitting, run.draws.seed(), candidates=candidates
        )
        job.finish = announcer(verbose, len(job.splits), train=True)
        (records,) = run.execute([whole(job)])
    report_failures(records.values(), error_score, fatal=False)
    table = [[records[each, index] for index in job.splits] for each in range(len(candidates))]
    train_scores, test_scores = _columns(table, "train", "test")
    return train_scores, test_scores
