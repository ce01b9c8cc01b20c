"""`HalvingGridSearchCV` and `HalvingRandomSearchCV`: scikit-learn's rounds, on foldpar's pool."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from foldpar.api.search import PooledSearch, store_arguments
from foldpar.internals import sklearn_searches as theirs
from foldpar.planning.executor import ExecutorLike
from foldpar.stored_names import stored
from foldpar.types import CV, ErrorScore, Estimator, ParamGrid, RandomState

_ADDED = {"return_predictions": [str, None], "executor": "no_validation"}


class _Rounds(PooledSearch, theirs.BaseSearchCV):
    """Stands between scikit-learn's halving and its base class, whose `fit` it replaces."""

    race = False
    _nests_whole = True
    pre_dispatch = "2*n_jobs"


@stored
class HalvingGridSearchCV(theirs.HalvingGridSearchCV, _Rounds):
    """Try all combinations on a small resource, and the best of them on ever more.

    Has the arguments and attributes of scikit-learn's class of this name, with `executor`,
    `return_predictions` and the views of `GridSearchCV`. Each round shares its work. Inside an
    outer fold, it runs whole in that fold's worker.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> grid = {"max_depth": [1, 2, 3, 4]}
    >>> HalvingGridSearchCV(tree, grid, random_state=0).fit(X, y).n_candidates_
    [4, 2]
    """

    _parameter_constraints = theirs.constraints(theirs.HalvingGridSearchCV) | _ADDED

    def __init__(
        self,
        estimator: Estimator,
        param_grid: ParamGrid,
        *,
        factor: float = 3,
        resource: str = "n_samples",
        max_resources: int | str = "auto",
        min_resources: int | str = "exhaust",
        aggressive_elimination: bool = False,
        cv: CV = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        error_score: ErrorScore = np.nan,
        return_train_score: bool = True,
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        return_predictions: str | None = None,
        executor: ExecutorLike = None,
    ) -> None:
        store_arguments(self, locals())


@stored
class HalvingRandomSearchCV(theirs.HalvingRandomSearchCV, _Rounds):
    """Try sampled settings on a small resource, and the best of them on ever more.

    Has the arguments and attributes of scikit-learn's class of this name, and all that foldpar's
    `HalvingGridSearchCV` adds.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> space = {"max_depth": range(1, 9)}
    >>> HalvingRandomSearchCV(tree, space, random_state=0).fit(X, y).n_resources_
    [30, 90]
    """

    _parameter_constraints = theirs.constraints(theirs.HalvingRandomSearchCV) | _ADDED

    def __init__(
        self,
        estimator: Estimator,
        param_distributions: ParamGrid,
        *,
        n_candidates: int | str = "exhaust",
        factor: float = 3,
        resource: str = "n_samples",
        max_resources: int | str = "auto",
        min_resources: int | str = "smallest",
        aggressive_elimination: bool = False,
        cv: CV = 5,
        scoring: str | Callable[..., float] | None = None,
        refit: bool = True,
        error_score: ErrorScore = np.nan,
        return_train_score: bool = True,
        random_state: RandomState = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        return_predictions: str | None = None,
        executor: ExecutorLike = None,
    ) -> None:
        store_arguments(self, locals())
