"""`run_folds` and `search_folds`: cross-validation of any function, for any framework."""

from __future__ import annotations

import functools
import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sklearn.utils import check_random_state

from foldpar.engine.plans import Submit, in_order, results_of
from foldpar.planning.call import Call
from foldpar.planning.executor import Executor, ExecutorLike
from foldpar.planning.function_jobs import FunctionJobs, name_of
from foldpar.planning.pruning import run_candidates
from foldpar.planning.racing import check_race
from foldpar.planning.racing import race as race_candidates
from foldpar.planning.searching import candidates_of
from foldpar.recipes.fold import Fold
from foldpar.results.cv_result import CVResult
from foldpar.results.predictions import kept_predictions
from foldpar.results.search_table import SearchTable
from foldpar.results.searches import SearchResult
from foldpar.types import CV, ErrorScore, ParamGrid, Params, Rows, Score, Space
from foldpar.wording import names_a_loss

if TYPE_CHECKING:
    from optuna import Study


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
        Run just these folds, each with the index, rows and seed that it has among all. To repeat
        an earlier run's, give its `random_state` or checkpoint. Unless the executor says where, a
        lone one runs in the caller, so that a debugger can stop in it.
    error_score : float or "raise", default=NaN
        What a failed fold scores.
    executor : Executor, str, Dask client or cluster, optional

    Returns
    -------
    CVResult

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> def train(fold):
    ...     model = GaussianNB(**fold.params).fit(fold.X_train, fold.y_train)
    ...     return model.score(fold.X_test, fold.y_test)
    >>> round(run_folds(train, X, y).mean, 3)
    0.953
    """
    if only is not None:
        only = _fold_numbers(only)
        executor = _in_the_caller_if_free(executor) if len(only) == 1 else executor
    with Call(name_of(function), dict(locals())) as call:
        jobs = FunctionJobs(call, function, cv, error_score, {})
        splitting = jobs.splitting = jobs.splitting.only(only) if only else jobs.splitting
        folds = in_order(*call.execute(results_of(Submit(jobs.job([{}])))))
    jobs.report(folds)
    result = CVResult(call.title, folds, splitting.scheme, call.summary, {})
    result.predictions = kept_predictions(folds, splitting.splits, call.data)
    return result


def search_folds(
    function: Callable[[Fold], Score | Mapping[str, Score]],
    params: ParamGrid | Space,
    X: Rows,
    y: Rows | None = None,
    *,
    n_iter: int | None = None,
    cv: CV = None,
    groups: Rows | None = None,
    metric: str | None = None,
    greater_is_better: bool | None = None,
    race: bool | None = None,
    prune: bool = False,
    study: Study | None = None,
    error_score: ErrorScore = math.nan,
    executor: ExecutorLike = None,
) -> SearchResult:
    """Call a function on each fold for each setting, which it finds in `fold.params`.

    Takes the arguments of `run_folds`, and these.

    Parameters
    ----------
    params : dict, list of dicts or callable
        Lists of values; with `n_iter`, also distributions. For Optuna, also its distributions, or a
        function that takes the trial and returns the parameters.
    n_iter : int, optional
        Sample so many settings, by the executor's `random_state`, or run so many trials. By
        default, try all.
    metric : str, optional
        Which score decides, if the function returns several; with `prune`, also which report.
    greater_is_better : bool, optional
        False for a loss. By default true, or as the study's direction says.
    race : bool, optional
        Whether to drop settings that can no longer win, by the scores of their first folds. By
        default only trials do.
    prune : bool, default=False
        Whether to stop hopeless settings in the midst of a fold, by the values of `metric` that
        the function passes to `fold.report`. A function may also raise Optuna's `TrialPruned`.
        With Optuna, the study's pruner judges the reports of the first fold.
    study : optuna.Study, optional
        Let it choose the settings, as in `OptunaSearchCV`. It comes back as `study_`.

    Returns
    -------
    SearchResult

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> def train(fold):
    ...     model = GaussianNB(**fold.params).fit(fold.X_train, fold.y_train)
    ...     return model.score(fold.X_test, fold.y_test)
    >>> search_folds(train, {"var_smoothing": [1e-9, 10]}, X, y).best_params_
    {'var_smoothing': 1e-09}
    """
    arguments = dict(locals())
    has_trials = study is not None or callable(params) or _names_optunas(params)
    sign = _sign_of(study, greater_is_better)
    if greater_is_better is None and study is None and names_a_loss(metric or ""):
        doubt = f"Higher values of {metric!r} would count as better. Pass greater_is_better=False"
        if prune:
            raise ValueError(f"{doubt}, or True if you mean that.")
        warnings.warn(f"{doubt}.", stacklevel=2)
    if race and prune and not has_trials:
        raise ValueError("prune=True drops settings between folds too, so leave out race=True.")
    if has_trials and not (isinstance(n_iter, numbers.Integral) and n_iter > 0):
        raise ValueError(f"Say how many trials to run, such as n_iter=50; got {n_iter!r}.")
    options: dict[str, Any] = {"prunes": prune, "sign": sign, "metric": metric or ""}
    with Call(name_of(function), arguments) as call:
        with call.draws.of("candidates"):
            seed = (
                check_random_state(call.executor.random_state).randint(2**31 - 1)
                if has_trials
                else 0
            )
            candidates = (
                [] if has_trials else _candidates(params, n_iter, call.executor.random_state)
            )
        notes = {"metric": metric, "sign": sign, "prune": prune}
        jobs = FunctionJobs(call, function, cv, error_score, notes)
        if has_trials:
            from foldpar.planning.trial_search import run_trials  # needs Optuna

            study, (candidates, records, means) = run_trials(call, jobs, arguments, sign, seed)
            options |= {"has_trials": True, "is_adaptive": True, "bare_means": means}
        elif race:
            check_race(jobs.splitter, jobs.splitting.scheme)
            submit = functools.partial(Submit, job := jobs.job(candidates))
            records = call.execute(race_candidates(job, submit, call.n_slots, metric, sign))
            options["is_race"] = True
        else:
            records = call.execute(run_candidates(jobs.job(candidates)))
    jobs.report(records.values())
    table = SearchTable(
        call.title, candidates, records, jobs.splitting.scheme, call.summary, **options
    )
    result = SearchResult(table, study)
    table.predictions = kept_predictions(result.result().folds, jobs.splitting.splits, call.data)
    return result


def _names_optunas(params: Any) -> bool:
    values = params.values() if isinstance(params, Mapping) else ()
    return any(type(each).__module__ == "optuna.distributions" for each in values)


def _sign_of(study: Study | None, greater_is_better: bool | None) -> int:
    given = -1 if greater_is_better is not None and not greater_is_better else 1
    if study is None:
        return given
    from foldpar.planning.spaces import sign_of

    if greater_is_better is not None and sign_of(study) != given:
        raise ValueError(
            f"greater_is_better={greater_is_better} contradicts the study's direction."
        )
    return sign_of(study)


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


def _candidates(params: Any, n_iter: int | None, random_state: int | None) -> list[Params]:
    for grid in params if isinstance(params, list) else [params]:
        is_sampled = isinstance(grid, dict) and any(hasattr(each, "rvs") for each in grid.values())
        if is_sampled and n_iter is None:
            raise ValueError("To sample from distributions, say how many settings: n_iter=20.")
    if not (candidates := candidates_of(params, n_iter, random_state)):
        raise ValueError("There are no settings to try.")
    return candidates
