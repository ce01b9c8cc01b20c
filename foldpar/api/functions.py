"""`run_folds` and `search_folds`: cross-validation of any function, for any framework."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from sklearn.model_selection import ParameterGrid, ParameterSampler

from foldpar.api.fits import fill_in_failures, job_of, report_failures
from foldpar.api.racing import check_race
from foldpar.api.racing import race as run_race
from foldpar.api.result import CVResult
from foldpar.api.run import Run, whole
from foldpar.api.search_table import SearchTable, SearchViews
from foldpar.api.splitting import Splitting, choose_splitter, is_fold_count, split
from foldpar.records import FoldRecord
from foldpar.report.document import Document, Printable
from foldpar.tasks.function import Fold, FunctionRecipe
from foldpar.tasks.job import Job
from foldpar.tasks.splitters import class_codes


def run_folds(
    function: Callable[[Fold], Any],
    X: Any,
    y: Any = None,
    *,
    cv: Any = None,
    groups: Any = None,
    error_score: Any = math.nan,
    executor: Any = None,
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
    with Run(_name_of(function), executor, None, X, y, groups, dict(locals())) as run:
        job, splitting, _ = _describe(run, function, cv, error_score)
        (records,) = run.execute([whole(job)])
    folds = [records[0, index] for index in job.splits]
    report_failures(folds, error_score)
    fill_in_failures(folds)
    return CVResult(job.title, folds, splitting.scheme, run.summary, {})


class SearchResult(Printable, SearchViews):
    """What `search_folds` found. It prints as a report.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
    best_index_ : int
    corrected_score_ : float
        `best_score_` without the optimism of having chosen the best.
    cv_results_ : dict
        In scikit-learn's form.
    """

    def __init__(self, table: SearchTable) -> None:
        self._table = table
        self.cv_results_ = table.cv_results()
        table.require_a_score(self.cv_results_, [table.metric])
        self.best_index_ = table.best = int(self.cv_results_[f"rank_test_{table.metric}"].argmin())
        self.best_params_ = table.candidates[self.best_index_]
        self.best_score_ = float(self.cv_results_[f"mean_test_{table.metric}"][self.best_index_])

    def _document(self) -> Document:
        return self.report()


def search_folds(
    function: Callable[[Fold], Any],
    params: Any,
    X: Any,
    y: Any = None,
    *,
    n_iter: int | None = None,
    cv: Any = None,
    groups: Any = None,
    metric: str | None = None,
    greater_is_better: bool = True,
    race: bool = False,
    error_score: Any = math.nan,
    executor: Any = None,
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
    with Run(_name_of(function), executor, None, X, y, groups, dict(locals())) as run:
        with run.draws.of("candidates"):
            candidates = _candidates(params, n_iter, run.executor.random_state)
        job, splitting, splitter = _describe(run, function, cv, error_score)
        job.candidates, job.finish = candidates, lambda record: _check_metric(record, metric)
        if race:
            check_race(splitter, splitting.scheme)
        (records,) = run.execute([run_race(run, job, metric, sign) if race else whole(job)])
    report_failures(records.values(), error_score)
    options: dict[str, Any] = {"is_race": race, "sign": sign, "metric": metric or ""}
    return SearchResult(
        SearchTable(job.title, candidates, records, splitting.scheme, run.summary, **options)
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


def _describe(run: Run, function: Any, cv: Any, error_score: Any) -> tuple[Job, Splitting, Any]:
    if isinstance(error_score, str) and error_score != "raise":
        raise ValueError(f'error_score must be a number or "raise"; got {error_score!r}.')
    X, y, groups = run.data[:3]
    classes = class_codes(y)
    if is_fold_count(cv):
        y = classes  # one-hot rows too are stratified
    splitter = choose_splitter(cv, y, groups, classifies=classes is not None)
    with run.draws.of("splits"):
        splitting = split(splitter, X, y, {"groups": groups}, classes)
    job = job_of(run, FunctionRecipe(function), splitting, run.draws.seed(), error_score)
    return job, splitting, splitter


def _candidates(params: Any, n_iter: int | None, random_state: int | None) -> list[dict[str, Any]]:
    if n_iter is not None:
        candidates = list(ParameterSampler(params, n_iter, random_state=random_state))
    else:
        for grid in params if isinstance(params, list) else [params]:
            if isinstance(grid, dict) and any(hasattr(each, "rvs") for each in grid.values()):
                raise ValueError("To sample from distributions, say how many settings: n_iter=20.")
        candidates = list(ParameterGrid(params))
    if not candidates:
        raise ValueError("There are no settings to try.")
    return candidates


def _check_metric(record: FoldRecord, metric: str | None) -> None:
    names = list(record.scores)
    if record.failure is None and (metric not in names if metric else len(names) > 1):
        raise ValueError(
            f"The function returned the scores {names}, and metric={metric!r}. Name the one that "
            f"decides, such as metric={names[0]!r}."
        )
