"""`run_folds` and `search_folds`: cross-validation of any function, for any framework."""

from __future__ import annotations

import functools
import inspect
import math
import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from foldpar.engine.plans import Submit, in_order, results_of
from foldpar.planning.announcing import report_failures
from foldpar.planning.call import Call
from foldpar.planning.executor import Executor, ExecutorLike
from foldpar.planning.jobs import job_of
from foldpar.planning.pruning import run_candidates
from foldpar.planning.racing import check_race
from foldpar.planning.racing import race as race_candidates
from foldpar.planning.searching import candidates_of
from foldpar.planning.seeds import salts_of_functions
from foldpar.planning.splitting import Splitting, choose_splitter, is_fold_count, split
from foldpar.recipes.fold import Fold
from foldpar.recipes.function import FunctionRecipe
from foldpar.records import FoldRecord
from foldpar.report.document import failure_lines
from foldpar.results.cv_result import CVResult
from foldpar.results.search_table import SearchTable
from foldpar.results.searches import SearchResult
from foldpar.tasks.carving import class_codes
from foldpar.tasks.job import Job
from foldpar.types import CV, ErrorScore, ParamGrid, Params, Rows, Score, Splitter


def run_folds(
    function: Callable[[Fold], Score | Mapping[str, Score]],
    X: Rows,
    y: Rows | None = None,
    *,
    cv: CV = None,
    groups: Rows | None = None,
    only: Iterable[int] | None = None,
    error_score: ErrorScore = math.nan,
    executor: ExecutorLike = None,
) -> CVResult:
    """Call a function on each fold, in parallel.

    Each fold gets its own copy of the function and of all that it refers to, so a model built
    once outside it cannot carry weights from one fold to the next.

    Parameters
    ----------
    function : callable
        Takes a `Fold`, and returns a number or a dict of numbers.
    X, y : array-like
        Arrays, tables or lists. X may also be a Dask future, delayed value or collection.
    cv : int, splitter or iterable, default=5
        A number of folds is stratified when y holds classes, and keeps groups apart.
    groups : array-like, optional
    only : list of int, optional
        Run just these folds, each with the index, rows and seed that it has among all. Unless the
        executor says where, a lone one runs in the caller, so that a debugger can stop in it.
    error_score : float or "raise", default=NaN
        What a failed fold scores.
    executor : Executor, str, Dask client or cluster, optional

    Returns
    -------
    CVResult
    """
    if only is not None:
        only = _fold_numbers(only)
        executor = _in_the_caller_if_free(executor) if len(only) == 1 else executor
    with Call(_name_of(function), dict(locals())) as call:
        splitting, _ = _split(call, cv, error_score)
        splitting = splitting.only(only) if only else splitting
        job = _job(call, function, splitting, [{}], error_score, {})
        folds = in_order(*call.execute(results_of(Submit(job))))
    _report(folds, error_score)
    return CVResult(job.title, folds, splitting.scheme, call.summary, {})


def search_folds(
    function: Callable[[Fold], Score | Mapping[str, Score]],
    params: ParamGrid,
    X: Rows,
    y: Rows | None = None,
    *,
    n_iter: int | None = None,
    cv: CV = None,
    groups: Rows | None = None,
    metric: str | None = None,
    greater_is_better: bool = True,
    race: bool = False,
    prune: bool = False,
    error_score: ErrorScore = math.nan,
    executor: ExecutorLike = None,
) -> SearchResult:
    """Call a function on each fold for each setting, which it finds in `fold.params`.

    Takes the arguments of `run_folds`, and these.

    Parameters
    ----------
    params : dict or list of dicts
        Lists of values; with `n_iter`, also distributions.
    n_iter : int, optional
        Sample so many settings, by the executor's `random_state`. By default, try all.
    metric : str, optional
        Which score decides, if the function returns several; with `prune`, also which report.
    greater_is_better : bool, default=True
        False for a loss.
    race : bool, default=False
        Whether to drop settings that can no longer win, by the scores of their first folds.
    prune : bool, default=False
        Whether to stop hopeless settings in the midst of a fold, by the values of `metric` that
        the function passes to `fold.report`. A function may also raise Optuna's `TrialPruned`.

    Returns
    -------
    SearchResult
    """
    sign = 1 if greater_is_better else -1
    if race and prune:
        raise ValueError("prune=True drops settings between folds too, so leave out race=True.")
    with Call(_name_of(function), dict(locals())) as call:
        with call.draws.of("candidates"):
            candidates = _candidates(params, n_iter, call.executor.random_state)
        splitting, splitter = _split(call, cv, error_score)
        if race:
            check_race(splitter, splitting.scheme)
        notes = {"metric": metric, "sign": sign, "prune": prune}
        job = _job(call, function, splitting, candidates, error_score, notes)
        submit = functools.partial(Submit, job)
        plan = (
            race_candidates(job, submit, call.n_slots, metric, sign)
            if race
            else run_candidates(job)
        )
        records = call.execute(plan)
    _report(records.values(), error_score)
    options: dict[str, Any] = {
        "is_race": race,
        "prunes": prune,
        "sign": sign,
        "metric": metric or "",
    }
    return SearchResult(
        SearchTable(job.title, candidates, records, splitting.scheme, call.summary, **options)
    )


def _fold_numbers(only: Any) -> list[int]:
    folds = list(only) if isinstance(only, Iterable) else []
    if not folds or not all(isinstance(each, numbers.Integral) for each in folds):
        raise ValueError(
            f"only must list the numbers of some folds, such as [3]; got {only!r:.60}."
        )
    return sorted(set(map(int, folds)))


def _in_the_caller_if_free(given: ExecutorLike) -> Executor:
    executor = Executor.of(given)
    is_free = executor.backend == "auto" and executor.n_jobs is None
    return replace(executor, n_jobs=1) if is_free else executor


def _report(records: Collection[FoldRecord], error_score: ErrorScore) -> None:
    report_failures(records, error_score)
    slips = [each.failure for each in records if each.failure and each.failure.stage == "score"]
    has_nothing = not any(each.history or each.dir or each.kept for each in records)
    if len(slips) == len(records) and has_nothing and not any(each.spared for each in slips):
        raise TypeError(slips[0].message.removeprefix("TypeError: "))
    if slips:
        warnings.warn(
            "\n".join(["Parts of results are missing.", *failure_lines(slips)]), stacklevel=3
        )


def _name_of(function: Any) -> str:
    if not callable(function):
        raise TypeError(
            f"Expected a function that takes a Fold; got {function!r:.60}. For an estimator, "
            "use cross_validate or GridSearchCV."
        )
    try:
        inspect.signature(function).bind("fold")
    except TypeError as error:
        raise TypeError(f"The function must take one argument, the Fold: {error}.") from None
    except ValueError:
        pass  # native functions have no signature
    return str(getattr(function, "__name__", type(function).__name__))


def _split(call: Call, cv: CV, error_score: ErrorScore) -> tuple[Splitting, Splitter]:
    if isinstance(error_score, str) and error_score != "raise":
        raise ValueError(f'error_score must be a number or "raise"; got {error_score!r}.')
    X, y, groups = call.data.X, call.data.y, call.data.groups
    classes = class_codes(y)
    if is_fold_count(cv):
        y = classes  # one-hot rows too are stratified
    splitter = choose_splitter(cv, y, groups, classifies=classes is not None)
    with call.draws.of("splits"):
        return split(splitter, X, y, {"groups": groups}, classes), splitter


def _job(
    call: Call,
    function: Callable[[Fold], object],
    splitting: Splitting,
    candidates: list[Params],
    error_score: ErrorScore,
    notes: Params,
) -> Job:
    failed_score = math.nan if isinstance(error_score, str) else error_score
    said: list[int] = []

    def watch(record: FoldRecord) -> None:
        if notes and record.failure is None:
            _check_metric(record, notes["metric"], prunes=notes["prune"])
        elif record.failure and record.failure.stage == "score" and not said:
            said.append(record.index)  # at once, since all later folds may end so too
            call.say(f"Fold {record.index} has ended, but: {record.failure.message}")

    return job_of(
        call,
        FunctionRecipe(function, salts_of_functions(candidates), failed_score),
        splitting,
        call.draws.seed(),
        candidates,
        title=call.title,
        failed_score=failed_score,
        raises=error_score == "raise",
        on_record=watch,
        notes=notes,
    )


def _candidates(params: ParamGrid, n_iter: int | None, random_state: int | None) -> list[Params]:
    for grid in params if isinstance(params, list) else [params]:
        is_sampled = isinstance(grid, dict) and any(hasattr(each, "rvs") for each in grid.values())
        if is_sampled and n_iter is None:
            raise ValueError("To sample from distributions, say how many settings: n_iter=20.")
    if not (candidates := candidates_of(params, n_iter, random_state)):
        raise ValueError("There are no settings to try.")
    return candidates


def _check_metric(record: FoldRecord, metric: str | None, *, prunes: bool) -> None:
    names = list(record.scores)
    if prunes and not isinstance(record.test, dict):  # then `metric` names what is reported
        return
    if metric not in names if metric else len(names) > 1:
        raise ValueError(
            f"The function returned the scores {names}, and metric={metric!r}. Name the one that "
            f"decides, such as metric={names[0]!r}."
        )
