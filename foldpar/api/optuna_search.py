"""`OptunaSearchCV`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from foldpar.api.search import PooledSearch, store_arguments
from foldpar.internals.sklearn_searches import BaseSearchCV, Interval, constraints
from foldpar.planning.executor import ExecutorLike
from foldpar.planning.searching import EstimatorSearch
from foldpar.stored_names import stored
from foldpar.types import CV, ErrorScore, Estimator, Metrics, Params, RandomState, Space

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import FrozenTrial
    from pandas import DataFrame


@stored
class OptunaSearchCV(PooledSearch, BaseSearchCV):
    """Let Optuna choose each setting by the scores so far. Trials overlap, to fill the pool.

    Takes the arguments of optuna-integration's class of this name, and has the attributes and views
    of `GridSearchCV`, with a candidate for each trial of the study.

    Parameters
    ----------
    param_distributions : dict or callable
        Optuna's distributions, lists, or SciPy's uniform, loguniform and randint; or a function
        that takes the trial and returns the estimator's parameters.
    n_trials : int or None, default=10
        With a checkpoint, those that this search ran in an earlier call count.
    timeout : float, optional
        Seconds after which no further trial is begun.
    study : optuna.Study, optional
        It must maximise. Its pruner, unless that is the default, is asked after each fold. In
        nested cross-validation it only lends its sampler and pruner.
    race : bool, default=True
        Whether to stop a trial that is unlikely to beat the best so far.
    enable_pruning : bool, default=False
        Whether each fit is `max_iter` calls of `partial_fit`, with the pruner watching the first
        fold's.
    subsample : float or int, default=1.0
        The share or number of rows that trials use. The refit uses all.
    callbacks : list of callable, optional
        Called with the study and each trial that has ended.
    catch : exception class or list of them, default=()
        Errors that only fail their trial, also with `error_score="raise"`.

    Attributes
    ----------
    study_ : optuna.Study
    best_trial_, trials_, n_trials_, user_attrs_, sample_indices_
        As in optuna-integration.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> def space(trial):
    ...     return {"max_depth": trial.suggest_int("max_depth", 1, 6)}
    >>> search = OptunaSearchCV(tree, space, n_trials=5, random_state=0).fit(X, y)
    >>> search.n_trials_, bool(search.best_score_ > 0.9)
    (5, True)
    """

    pre_dispatch = "2*n_jobs"
    study_: Study
    _parameter_constraints = constraints(BaseSearchCV) | {
        "param_distributions": [Mapping, callable],
        "n_trials": [Interval(Integral, 1, None, closed="left"), None],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "timeout": [Interval(Real, 0, None, closed="left"), None],
        "subsample": [Interval(Real, 0, None, closed="neither")],
        "random_state": ["random_state"],
        "enable_pruning": ["boolean"],
        "race": ["boolean"],
        "return_predictions": [str, None],
    }
    del _parameter_constraints["pre_dispatch"]

    def __init__(
        self,
        estimator: Estimator,
        param_distributions: Space,
        *,
        cv: CV = None,
        enable_pruning: bool = False,
        error_score: ErrorScore = np.nan,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        n_trials: int | None = 10,
        random_state: RandomState = None,
        refit: bool | str | Callable[[Params], int] = True,
        return_train_score: bool = False,
        scoring: Metrics = None,
        study: Study | None = None,
        subsample: float = 1.0,
        timeout: float | None = None,
        verbose: int = 0,
        callbacks: Sequence[Callable[[Study, FrozenTrial], object]] | None = None,
        catch: Iterable[type[Exception]] | type[Exception] = (),
        race: bool = True,
        return_predictions: str | None = None,
        executor: ExecutorLike = None,
    ) -> None:
        store_arguments(self, locals())

    @staticmethod
    def _planner() -> type[EstimatorSearch]:
        from foldpar.planning.trial_search import TrialSearch  # needs Optuna

        return TrialSearch

    def __fingerprint__(self) -> Any:
        given = self.get_params(deep=False)
        return {k: v for k, v in given.items() if k not in ("study", "callbacks", "n_jobs")}

    def _fitted_study(self) -> Study:
        check_is_fitted(self, "study_")
        return self.study_

    @property
    def best_trial_(self) -> FrozenTrial:
        return self._fitted_study().best_trial

    @property
    def trials_(self) -> list[FrozenTrial]:
        return self._fitted_study().trials

    @property
    def n_trials_(self) -> int:
        return len(self.trials_)

    @property
    def user_attrs_(self) -> dict[str, Any]:
        return self._fitted_study().user_attrs

    def set_user_attr(self, key: str, value: object) -> None:
        """Set an attribute of the study."""
        self._fitted_study().set_user_attr(key, value)

    def trials_dataframe(self, **options: Any) -> DataFrame:
        """The study's own table."""
        return self._fitted_study().trials_dataframe(**options)
