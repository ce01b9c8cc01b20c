"""Run the fits of a job. Where its estimator is a search, the inner fits join the same pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from foldpar.engine.plans import Plan, Records, Start, Submit, Submitter, results_of
from foldpar.internals.sklearn import check_parameters
from foldpar.isolation.turns import my_turn
from foldpar.planning.estimators import can_be_flattened, detached, without_study
from foldpar.planning.executor import Executor
from foldpar.planning.jobs import JobBuilder
from foldpar.planning.searching import EstimatorSearch, Nest
from foldpar.planning.seeds import salts_of_estimators
from foldpar.randomness import generators_kept, seed_generators
from foldpar.recipes.estimator import EstimatorRecipe, OuterFoldRecipe
from foldpar.records import Failure, FoldRecord
from foldpar.sharing.candidate import Candidate
from foldpar.tasks.data import FoldData, Table
from foldpar.tasks.job import Job


def submitter_of(builder: JobBuilder, job: Job) -> Submitter:
    def submit(candidates: Sequence[int], splits: Sequence[int]) -> Submit | Start:
        if can_be_flattened(builder.estimator):
            return Start(_flattened(builder, job, candidates, splits))
        return Submit(job, candidates, splits)

    return submit


def run_jobs(*jobs: tuple[JobBuilder, Job]) -> list[Records]:
    """All of each, in one pool."""
    requests = (
        submitter_of(builder, job)(range(len(job.candidates)), list(job.splits))
        for builder, job in jobs
    )
    return jobs[0][0].call.execute(results_of(*requests))


def _flattened(
    builder: JobBuilder, job: Job, candidates: Sequence[int], splits: Sequence[int]
) -> Plan[Records]:
    requests: list[Submit | Start] = []
    for candidate in candidates:
        search = Candidate(builder.estimator, job.candidates[candidate]).build()
        if can_be_flattened(search):
            requests += [Start(_outer_fold(builder, job, search, candidate, i)) for i in splits]
        else:
            requests.append(Submit(job, [candidate], splits))
    found = yield from results_of(*requests)
    return {key: record for records in found for key, record in records.items()}


def _outer_fold(
    builder: JobBuilder, job: Job, given: Any, candidate: int, index: int
) -> Plan[Records]:
    """Does in the caller, with the same seeds, what the search's `fit` would do in a worker."""
    search, labels = detached(given), job.data.labels_payload.content
    fold = FoldData(Table(job.data.X), labels, job.splits[index], index, job.seed, job.chronology)
    nest, params = (
        Nest(job, candidate, fold, Executor.of(given.executor)),
        job.candidates[candidate],
    )
    try:
        check_parameters(search)
        with my_turn(), generators_kept():
            seed_generators(fold.seed)
            inner = search._planner()(builder.call, search, builder.routed.fit, submitter_of, nest)
            evaluation = inner.evaluate_own()
        yield from evaluation
        vars(search).update(attributes := inner.attributes())
    except Exception as error:
        if job.raises:
            raise
        failure, scores = replace(Failure.of(error, index), exception=None), job.failed_score
        record = FoldRecord(candidate, index, scores, scores, failure=failure, params=params)
    else:
        (records,) = yield from results_of(Submit(_last_step(inner, search, nest)))
        fit_time = records[0, index].fit_time + attributes["_table"].fit_seconds
        chosen = params or search.best_params_
        record = replace(records[0, index], candidate=candidate, fit_time=fit_time, params=chosen)
        if fitted := (record.extras or {}).get("estimator"):
            fitted.executor = given.executor
            vars(fitted)["_table"] = attributes["_table"]  # whose summary is still being filled
    if job.on_record:
        job.on_record(record)
    return {(candidate, index): record}


def _last_step(inner: EstimatorSearch, search: Any, nest: Nest) -> Job:
    """Refit the winner, and examine the search as the outer job asks."""
    job, candidate, fold, _ = nest
    assert isinstance(job.recipe, EstimatorRecipe) and inner.seed is not None
    asked = ("scoring", "train_scores", "keep_model", "predict")
    recipe = OuterFoldRecipe(
        search.estimator,
        job.data.metadata(inner.builder.routed.fit),
        **{name: getattr(job.recipe, name) for name in asked},
        salts=salts_of_estimators(search.estimator, [search.best_params_], fold),
        is_equivalent=job.recipe.is_equivalent or nest.executor.is_equivalent,
        search=without_study(search),
        search_seed=inner.seed,
    )
    return replace(
        job,
        recipe=recipe,
        candidates=[search.best_params_],
        splits={fold.index: fold.split},
        on_record=None,
        costs_like=None,
        part_of=(job, (candidate, fold.index)),
    )
