"""`cross_validate` and `cross_val_score`."""

from __future__ import annotations

from typing import Any

import numpy as np

from foldpar.engine.plans import in_order
from foldpar.internals.sklearn import check_arguments
from foldpar.planning.announcing import announcer, report_failures
from foldpar.planning.call import Call
from foldpar.planning.estimators import scorer_for, title_of
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.nesting import run_jobs
from foldpar.planning.splitting import Splitting
from foldpar.records import FoldRecord
from foldpar.results.cv_result import CVResult
from foldpar.results.predictions import join_predictions
from foldpar.results.scales import scales_of
from foldpar.types import CV, ErrorScore, Estimator, Metrics, Rows


def cross_validate(
    estimator: Estimator,
    X: Rows,
    y: Rows | None = None,
    *,
    groups: Rows | None = None,
    scoring: Metrics = None,
    cv: CV = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: ErrorScore = np.nan,
    return_predictions: str | None = None,
    executor: ExecutorLike = None,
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
    check_arguments("cross_validate", arguments := dict(locals()))
    if return_predictions is not None and not hasattr(estimator, str(return_predictions)):
        raise ValueError(
            'return_predictions must name a method of the estimator, such as "predict"; '
            f"{title_of(estimator)} has no {return_predictions!r}."
        )
    with Call.on(estimator, arguments) as call:
        scorer = scorer_for(estimator, scoring)
        builder = JobBuilder(
            call,
            "cross_validate",
            estimator,
            cv=cv,
            scorer=scorer,
            params=params,
            error_score=error_score,
        )
        splitting = builder.split()
        recipe = builder.recipe(
            train_scores=return_train_score, keep_model=return_estimator, predict=return_predictions
        )
        announce = announcer(verbose, len(splitting.splits), return_train_score)
        job = builder.job(recipe, splitting, call.draws.seed(), on_record=announce)
        records = in_order(*run_jobs((builder, job)))
    report_failures(records, error_score)
    result = result_of(builder, splitting, records, train_scores=return_train_score)
    if return_estimator:
        result["estimator"] = [
            (each.extras or {}).get("estimator", builder.estimator) for each in records
        ]
    if return_indices:
        train, test = zip(*(each.indices() for each in splitting.splits.values()), strict=True)
        result["indices"] = {"train": train, "test": test}
    if return_predictions:
        result.predictions = join_predictions(records, job.splits, return_predictions, call.data)
    return result


def result_of(
    builder: JobBuilder,
    splitting: Splitting,
    records: list[FoldRecord],
    *,
    train_scores: bool = False,
) -> CVResult:
    title, scales = title_of(builder.estimator), scales_of(builder.scoring, builder.estimator)
    summary = builder.call.summary
    return CVResult(title, records, splitting.scheme, summary, scales, train_scores=train_scores)


def cross_val_score(
    estimator: Estimator,
    X: Rows,
    y: Rows | None = None,
    *,
    groups: Rows | None = None,
    scoring: Metrics = None,
    cv: CV = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: ErrorScore = np.nan,
    executor: ExecutorLike = None,
) -> np.ndarray:
    """Score an estimator on each fold by one metric. The arguments are `cross_validate`'s.

    Returns
    -------
    ndarray of shape (n_splits,)

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> cross_val_score(GaussianNB(), X, y, cv=3).round(2).tolist()
    [0.92, 0.94, 0.96]
    """
    arguments = dict(locals())
    check_arguments("cross_val_score", arguments)
    arguments["scoring"] = {"score": scorer_for(estimator, scoring)}
    arguments["pre_dispatch"] = pre_dispatch or "all"
    return np.asarray(cross_validate(**arguments)["test_score"])
