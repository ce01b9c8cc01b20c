"""`run_folds` and `search_folds`: cross-validation of any function, for any framework."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from foldpar.engine.plans import Submit, in_order, results_of
from foldpar.planning.announcing import report_failures
from foldpar.planning.call import Call
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.jobs import OnRecord, job_of
from foldpar.planning.racing import check_race
from foldpar.planning.searching import candidates_of, score_candidates
from foldpar.planning.seeds import salts_of_functions
from foldpar.planning.splitting import Splitting, choose_splitter, is_fold_count, split
from foldpar.recipes.function import Fold, FunctionRecipe
from foldpar.records import FoldRecord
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
    error_score : float or "raise", default=NaN
        What a failed fold scores.
    executor : Executor, str, Dask client or cluster, optional

    Returns
    -------
    CVResult
    """
    with Call(_name_of(function), dict(locals())) as call:
        splitting, _ = _split(call, cv, error_score)
        job = _job(call, function, splitting, [{}], error_score)
        folds = in_order(*call.execute(results_of(Submit(job))))
    report_failures(folds, error_score)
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
        Which score decides, if the function returns several.
    greater_is_better : bool, default=True
        False for a loss.
    race : bool, default=False
        Whether to drop settings that can no longer win.

    Returns
    -------
    SearchResult
    """
    sign = 1 if greater_is_better else -1
    with Call(_name_of(function), dict(locals())) as call:
        with call.draws.of("candidates"):
            candidates = _candidates(params, n_iter, call.executor.random_state)
        splitting, splitter = _split(call, cv, error_score)
        if race:
            check_race(splitter, splitting.scheme)
        watch = functools.partial(_check_metric, metric=metric)
        job = _job(call, function, splitting, candidates, error_score, watch)
        submit = functools.partial(Submit, job)
        plan = score_candidates(call, job, submit, is_race=race, metric=metric, sign=sign)
        records = call.execute(plan)
    report_failures(records.values(), error_score)
    options: dict[str, Any] = {"is_race": race, "sign": sign, "metric": metric or ""}
    return SearchResult(
        SearchTable(job.title, candidates, records, splitting.scheme, call.summary, **options)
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
    on_record: OnRecord = None,
) -> Job:
    return job_of(
        call,
        FunctionRecipe(function, salts_of_functions(candidates)),
        splitting,
        call.draws.seed(),
        candidates,
        title=call.title,
        failed_score=math.nan if isinstance(error_score, str) else error_score,
        raises=error_score == "raise",
        on_record=on_record,
    )


def _candidates(params: ParamGrid, n_iter: int | None, random_state: int | None) -> list[Params]:
    for grid in params if isinstance(params, list) else [params]:
        is_sampled = isinstance(grid, dict) and any(hasattr(each, "rvs") for each in grid.values())
        if is_sampled and n_iter is None:
            raise ValueError("To sample from distributions, say how many settings: n_iter=20.")
    if not (candidates := candidates_of(params, n_iter, random_state)):
        raise ValueError("There are no settings to try.")
    return candidates


def _check_metric(record: FoldRecord, metric: str | None) -> None:
    names = list(record.scores)
    if record.failure is None and (metric not in names if metric else len(names) > 1):
        raise ValueError(
            f"The function returned the scores {names}, and metric={metric!r}. Name the one that "
            f"decides, such as metric={names[0]!r}."
        )
