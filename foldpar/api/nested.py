"""Run the folds of a job. Where its estimator is a search, the inner fits join the same pool."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sklearn.base import clone

from foldpar.api.executor import Executor
from foldpar.api.fits import Fits
from foldpar.api.run import Draws, Run, whole
from foldpar.api.search import GridSearchCV, RandomizedSearchCV
from foldpar.engine.job import Plan, Records, Wave
from foldpar.generators import generators_kept, seed_generators
from foldpar.isolation.turns import my_turn
from foldpar.records import Failure, FoldRecord
from foldpar.sklearn_private import check_parameters, has_callbacks
from foldpar.tasks.data import FoldData, Table
from foldpar.tasks.estimator import EstimatorRecipe, OuterFoldRecipe
from foldpar.tasks.job import Job


def _is_search(estimator: Any) -> bool:
    is_ours = type(estimator) in (GridSearchCV, RandomizedSearchCV)
    return is_ours and bool(estimator.refit) and not has_callbacks(estimator)


def executor_of(estimator: Any, executor: Any) -> Any:
    """A search's own executor serves both levels, unless the outer call has one."""
    return estimator.executor if executor is None and _is_search(estimator) else executor


def detached(estimator: Any) -> Any:
    """An unfitted copy that can travel: a search leaves its executor behind."""
    estimator = clone(estimator)
    return estimator.set_params(executor=None) if _is_search(estimator) else estimator


def run_jobs(run: Run, jobs: Sequence[tuple[Fits, Job]]) -> list[list[FoldRecord]]:
    """For each job of one candidate, its records in split order."""
    plans = [
        [_outer_fold(fits, job, index) for index in job.splits]
        if _is_search(fits.estimator)
        else [whole(job)]
        for fits, job in jobs
    ]
    results = iter(run.execute([plan for some in plans for plan in some]))
    merged = [{key: each for _ in some for key, each in next(results).items()} for some in plans]
    return [[records[key] for key in sorted(records)] for records in merged]


def _outer_fold(fits: Fits, job: Job, index: int) -> Plan[Records]:
    """Does in the caller, with the same seeds, what the search's `fit` would do in a worker."""
    run, search = fits.run, detached(fits.estimator)
    own = Executor.of(fits.estimator.executor)
    labels = job.data.labels.content
    fold = FoldData(Table(run.data.X), labels, job.splits[index], index, job.seed, job.chronology)
    try:
        check_parameters(search)
        with my_turn(), generators_kept():
            seed_generators(fold.seed)
            inner = search._set_up(run, fits.routed.fit, Draws(own.random_state), fold)
        inner.job.role, inner.job.family = "inner", job
        inner.job.title += f", inside fold {index}"
        inner.job.raises = inner.job.raises and job.raises
        inner.job.recipe.share_work &= own.share_work
        yield from search._choose(inner)
    except Exception as error:
        if job.raises:
            raise
        failure = Failure.of(error, index)
        failure.exception = None
        scores = job.failed_score
        record = FoldRecord(0, index, scores, scores, failure=failure, params={})
        for tell in filter(None, [job.finish, run.executor.on_fold]):
            tell(record)
        return {(0, index): record}
    assert isinstance(job.recipe, EstimatorRecipe)
    settings = vars(job.recipe) | {
        "estimator": search.estimator,
        "fit_params": inner.job.recipe.fit_params,
    }
    recipe = OuterFoldRecipe(**settings, search=copy.copy(search), search_seed=inner.job.seed)
    last = replace(job, recipe=recipe, splits={index: fold.split}, candidates=[search.best_params_])
    records = yield Wave(last)
    record = records[0, index]
    record.fit_time += search._table.fit_seconds
    if fitted := (record.extras or {}).get("estimator"):
        fitted.executor, fitted._table.run = fits.estimator.executor, run.summary
    return records
