"""`GridSearchCV` and `RandomizedSearchCV`."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.callback import with_callbacks
from sklearn.utils.validation import check_is_fitted

from foldpar.backends.dask.objects import portable
from foldpar.engine.plans import Plan, Start, results_of
from foldpar.internals.catboost import adapt_catboost
from foldpar.internals.sklearn import (
    check_parameters,
    has_callbacks,
    root_callback_context,
)
from foldpar.internals.sklearn_searches import constraints, prepare_own_search
from foldpar.planning.call import Call
from foldpar.planning.callbacks import in_the_caller
from foldpar.planning.estimators import title_of
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.nesting import submitter_of
from foldpar.planning.searching import EstimatorSearch, candidates_of_search, groups_for
from foldpar.results.search_table import SearchTable
from foldpar.results.searches import SearchViews
from foldpar.stored_names import stored
from foldpar.tasks.carving import fold_that_trains_on
from foldpar.types import (
    CV,
    ErrorScore,
    Estimator,
    Metrics,
    ParamGrid,
    Params,
    RandomState,
    Rows,
    Splitter,
)


class PooledSearch(SearchViews):
    """Replaces `fit`. Prediction, tags and metadata routing stay scikit-learn's."""

    estimator: Any
    scoring: Any
    refit: Any
    cv: Any
    n_jobs: int | None
    verbose: int
    error_score: Any
    return_train_score: bool
    race: bool
    return_predictions: str | None = None  # pickles of 0.1.0 lack it
    executor: Any
    best_params_: Params
    get_params: Callable[..., Params]

    @with_callbacks
    def fit(self, X: Rows, y: Rows | None = None, **params: Any) -> Self:
        """Cross-validate every candidate, choose the best and, with `refit`, fit it on all rows.

        Parameters
        ----------
        X, y : array-like
            X may also be a Dask future, delayed value or collection.
        **params
            `groups` for the splitter, and arguments for the estimator's `fit`.

        Returns
        -------
        self
        """
        check_parameters(self)
        adapt_catboost()
        groups = params.get("groups")
        if groups is None and (fold := fold_that_trains_on(X)):
            groups = groups_for(self, fold)
        executor = (
            in_the_caller(self.executor, self.n_jobs) if has_callbacks(self) else self.executor
        )
        given = {"X": X, "y": y, "groups": groups, "executor": executor, "params": params}
        with Call(title_of(self), self.get_params(deep=False) | given) as call:
            search = self._planner()(call, self, params, submitter_of)
            reporter, rows = search.reporter, np.arange(call.data.n_rows)
            with (
                reporter.task(reporter.root, (X, y), rows) if reporter else contextlib.nullcontext()
            ):
                is_own = type(self)._run_search is PooledSearch._run_search
                if not is_own:
                    self._let_subclass_search(call, search)
                call.execute(self._finish(search, search.evaluate_own() if is_own else None))
        return self

    @staticmethod
    def _planner() -> type[EstimatorSearch]:
        return EstimatorSearch

    def _run_search(
        self, evaluate_candidates: Callable[..., Params], *, callback_ctx: Any = None
    ) -> None:
        """A subclass may choose other candidates here, as in scikit-learn."""
        evaluate_candidates(candidates_of_search(self))

    def _let_subclass_search(self, call: Call, search: EstimatorSearch) -> None:
        def evaluate_candidates(
            candidate_params: Iterable[Params],
            cv: Splitter | None = None,
            more_results: Mapping[str, Iterable[Any]] | None = None,
            callback_ctx: Any = None,
        ) -> Params:
            plan = search.evaluate(list(candidate_params), cv, more_results, callback_ctx)
            return call.execute(plan)

        self.n_splits_ = search.n_splits
        prepare_own_search(self, search.splitter, call.data.X, call.data.y, search.split_params)
        options = {}
        if "callback_ctx" in inspect.signature(self._run_search).parameters:
            reporter = search.reporter
            options["callback_ctx"] = reporter.root if reporter else root_callback_context(self, 2)
        with call.draws.replaying("candidates"):
            self._run_search(evaluate_candidates, **options)

    def _finish(self, search: EstimatorSearch, evaluation: Plan[Params] | None) -> Plan[None]:
        yield from evaluation or ()
        vars(self).update(search.attributes())  # kept, should the refit fail
        plans = [search.refit(self.best_params_)] if self.refit else []
        plans += [search.predict_out_of_fold()] if self.return_predictions else []
        for attributes in (yield from results_of(*map(Start, plans))):
            vars(self).update(attributes)

    def _fitted_table(self) -> SearchTable:
        check_is_fitted(self, "cv_results_")
        return self._table

    def __sklearn_clone__(self) -> Any:
        adapt_catboost()
        detached = copy.copy(self)  # a Dask client cannot be copied, only shared
        detached.executor = None
        cloned = super(PooledSearch, detached).__sklearn_clone__()  # type: ignore[misc]
        cloned.executor = self.executor
        return cloned

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return {**state, "executor": portable(self.executor)}


@stored
class GridSearchCV(PooledSearch, model_selection.GridSearchCV):
    """Try every combination of parameters, doing each piece of work once.

    Has the arguments, methods and fitted attributes of `sklearn.model_selection.GridSearchCV`;
    those below are new or differ. A failed candidate never wins.

    Parameters
    ----------
    n_jobs : int, optional
        None means every core that memory allows, and 1 the caller.
    race : bool, default=False
        Whether to drop candidates that can no longer win. They get NaN for the folds that they
        did not run, are marked in `cv_results_["dropped"]`, and rank last. Of several
        metrics, the race is by the one that `refit` names, else by the first.
    return_predictions : str, optional
        A method, such as "predict_proba". Its out-of-fold output for the winner is `predictions_`.
    executor : Executor, str, Dask client or cluster, optional
        Where and how the folds and the refit run.

    Attributes
    ----------
    corrected_score_ : float
        `best_score_` without the optimism of having chosen the best. NaN for splits in time order,
        and where a subclass chose later candidates by earlier scores.

    See Also
    --------
    result, report, to_frame, plot

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> search = GridSearchCV(tree, {"max_depth": [1, 2, 3]}).fit(X, y)
    >>> search.best_params_, search.predict(X[:1]).tolist()
    ({'max_depth': 3}, [0])
    """

    _parameter_constraints = {
        **constraints(model_selection.GridSearchCV),
        "race": ["boolean"],
        "return_predictions": [str, None],
        "executor": "no_validation",
    }

    def __init__(
        self,
        estimator: Estimator,
        param_grid: ParamGrid,
        *,
        scoring: Metrics = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[Params], int] = True,
        cv: CV = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: ErrorScore = np.nan,
        return_train_score: bool = False,
        race: bool = False,
        return_predictions: str | None = None,
        executor: ExecutorLike = None,
    ) -> None:
        store_arguments(self, locals())


@stored
class RandomizedSearchCV(PooledSearch, model_selection.RandomizedSearchCV):
    """Try `n_iter` sampled settings, doing each piece of work once.

    Has the arguments, methods and fitted attributes of
    `sklearn.model_selection.RandomizedSearchCV`, and all that foldpar's `GridSearchCV` adds.

    Examples
    --------
    >>> from scipy.stats import randint
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> space = {"max_depth": randint(1, 6)}
    >>> search = RandomizedSearchCV(tree, space, n_iter=4, random_state=0).fit(X, y)
    >>> len(search.to_frame())
    4
    """

    _parameter_constraints = {
        **constraints(model_selection.RandomizedSearchCV),
        "race": ["boolean"],
        "return_predictions": [str, None],
        "executor": "no_validation",
    }

    def __init__(
        self,
        estimator: Estimator,
        param_distributions: ParamGrid,
        *,
        n_iter: int = 10,
        scoring: Metrics = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[Params], int] = True,
        cv: CV = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: RandomState = None,
        error_score: ErrorScore = np.nan,
        return_train_score: bool = False,
        race: bool = False,
        return_predictions: str | None = None,
        executor: ExecutorLike = None,
    ) -> None:
        store_arguments(self, locals())


def store_arguments(search: Any, arguments: dict[str, Any]) -> None:
    vars(search).update({name: value for name, value in arguments.items() if name != "self"})
