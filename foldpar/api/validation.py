"""`cross_validate` and `cross_val_score`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from foldpar.api import nested, out_of_fold
from foldpar.api.fits import Fits, announcer, fill_in_failures, report_failures, title_of
from foldpar.api.result import CVResult, scales_of
from foldpar.api.routing import groups_of
from foldpar.api.run import Run
from foldpar.api.splitting import Splitting
from foldpar.records import FoldRecord
from foldpar.sklearn_private import check_arguments


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: Any = np.nan,
    return_predictions: str | None = None,
    executor: Any = None,
) -> CVResult:
    """Fit and score an estimator on each fold, in parallel.

    Takes the arguments of `sklearn.model_selection.cross_validate`; those below are new or
    differ. If the estimator is one of foldpar's searches, the inner fits of all folds share one
    pool, and `result.folds[i].params` holds what fold i chose.

    Parameters
    ----------
    groups : array-like, optional
        With an integer or default `cv`, groups are kept apart. They reach a nested search too.
    n_jobs : int, optional
        None means every core that memory allows, and 1 the caller.
    pre_dispatch : int or str
        Ignored: tasks are made as workers become free.
    return_predictions : str, optional
        A method, such as "predict_proba", whose out-of-fold output goes to `result.predictions`.
    executor : Executor, str, Dask client or cluster, optional
        Where and how the folds run.

    Returns
    -------
    CVResult
        scikit-learn's dict, with `mean`, `variance`, `interval()` and more.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> round(cross_validate(GaussianNB(), *load_iris(return_X_y=True)).mean, 3)
    0.953
    """
    check_arguments("cross_validate", locals())
    if return_predictions is not None and not hasattr(estimator, str(return_predictions)):
        raise ValueError(
            'return_predictions must name a method of the estimator, such as "predict"; '
            f"{title_of(estimator)} has no {return_predictions!r}."
        )
    executor, groups = nested.executor_of(estimator, executor), groups_of(groups, params)
    with Run(title_of(estimator), executor, n_jobs, X, y, groups, dict(locals())) as run:
        scorer = check_scoring(nested.detached(estimator), scoring)
        options = {"cv": cv, "scorer": scorer, "params": params, "error_score": error_score}
        fits = Fits(run, "cross_validate", estimator, **options)
        splitting = fits.split()
        recipe = fits.recipe(
            train_scores=return_train_score, keep_model=return_estimator, predict=return_predictions
        )
        announce = announcer(verbose, len(splitting.splits), return_train_score)
        job = fits.job(recipe, splitting, run.draws.seed(), finish=announce)
        (records,) = nested.run_jobs(run, [(fits, job)])
    report_failures(records, error_score)
    result = result_of(fits, splitting, records, train_scores=return_train_score)
    if return_estimator:
        result["estimator"] = [
            (each.extras or {}).get("estimator", fits.estimator) for each in records
        ]
    if return_indices:
        train, test = zip(*(each.indices() for each in splitting.splits.values()), strict=True)
        result["indices"] = {"train": train, "test": test}
    if return_predictions:
        result.predictions = out_of_fold.join(records, job.splits, return_predictions, run.data.y)
    return result


def result_of(
    fits: Fits, splitting: Splitting, records: list[FoldRecord], *, train_scores: bool = False
) -> CVResult:
    fill_in_failures(records)
    title, scales = title_of(fits.estimator), scales_of(fits.scoring, fits.estimator)
    summary = fits.run.summary
    return CVResult(title, records, splitting.scheme, summary, scales, train_scores=train_scores)


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: Any = "2*n_jobs",
    error_score: Any = np.nan,
    executor: Any = None,
) -> np.ndarray:
    """Score an estimator on each fold by one metric. The arguments are `cross_validate`'s.

    Returns
    -------
    ndarray of shape (n_splits,)
    """
    arguments = dict(locals())
    check_arguments("cross_val_score", arguments)
    arguments["scoring"] = {"score": check_scoring(nested.detached(estimator), scoring)}
    arguments["pre_dispatch"] = pre_dispatch or "all"
    return np.asarray(cross_validate(**arguments)["test_score"])
