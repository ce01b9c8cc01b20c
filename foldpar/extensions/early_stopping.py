"""Early stopping for gradient boosters, on rows carved from the training fold."""

from __future__ import annotations

import copy
import numbers
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from foldpar.internals.catboost import adapt_catboost
from foldpar.internals.sklearn import count_rows, drop_rounds_after, take_rows
from foldpar.stored_names import stored
from foldpar.tasks.carving import carve, carve_from_fold, carve_latest, fold_that_trains_on
from foldpar.tasks.data import running_fold
from foldpar.types import Estimator, RandomState, Rows

_GROUPS_LOST = (
    "EarlyStoppingEstimator was given only some of the fold's rows, so it cannot tell their "
    "groups. Its validation rows may share groups with the others, and it may stop late."
)


class _Rows(NamedTuple):
    X: Any
    y: Any
    weights: Any
    offsets: Any  # LightGBM's init_score, XGBoost's base_margin or CatBoost's baseline


def _inner_has(method: str) -> Any:
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), method))


@stored
class EarlyStoppingEstimator(MetaEstimatorMixin, BaseEstimator):
    """Stop a booster when its score on held-back training rows no longer improves.

    The rows are set aside before any preprocessing is fitted. They are stratified for a
    classifier. Inside foldpar's cross-validation they also keep its groups whole, and are the
    last rows if its splits are in time order.

    Parameters
    ----------
    estimator : estimator
        A LightGBM, XGBoost, CatBoost or HistGradientBoosting model, or a pipeline that ends in one.
        Its `n_estimators` or `max_iter` is the upper limit.
    validation_size : float or int, default=0.1
        A share of the training rows, or a number of them.
    patience : int, default=10
        Rounds without improvement before it stops.
    random_state : int, RandomState or None, default=0
        Chooses the validation rows.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model. It predicts with its best round. Other fitted attributes, such as
        `feature_importances_`, are its own or its booster's.
    best_iteration_ : int
        The number of rounds that scored best, counted from 1 for every library.

    Examples
    --------
    >>> from sklearn.ensemble import HistGradientBoostingClassifier
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> booster = HistGradientBoostingClassifier(max_iter=500, learning_rate=0.5)
    >>> EarlyStoppingEstimator(booster, 0.3, patience=3).fit(X, y).best_iteration_ < 500
    True
    """

    def __init__(
        self,
        estimator: Estimator,
        validation_size: float = 0.1,
        patience: int = 10,
        *,
        random_state: RandomState = 0,
    ) -> None:
        self.estimator = estimator
        self.validation_size = validation_size
        self.patience = patience
        self.random_state = random_state

    def fit(
        self,
        X: Rows,
        y: Rows | None,
        sample_weight: ArrayLike | None = None,
        groups: Rows | None = None,
        **params: Any,
    ) -> EarlyStoppingEstimator:
        """Fit on most rows and watch the rest. `sample_weight` and `params` go to the booster."""
        if not isinstance(self.patience, numbers.Integral) or self.patience < 1:
            raise ValueError(f"patience must be a positive integer, not {self.patience!r}.")
        adapt_catboost()
        model = booster = clone(self.estimator)
        preparation = []
        while isinstance(booster, Pipeline):
            preparation += booster.steps[:-1]
            step, booster = booster.steps[-1]
            params = {name.removeprefix(f"{step}__"): value for name, value in params.items()}
        fit_booster = _fitter_of(booster)
        weights = params.pop("sample_weight", sample_weight)
        offsets = params.pop("init_score", params.pop("base_margin", params.pop("baseline", None)))
        *columns, groups = indexable(X, y, weights, offsets, groups)
        fit, watch = (
            _Rows(*(None if each is None else take_rows(each, rows) for each in columns))
            for rows in self._divide(columns[0], columns[1], groups)
        )
        for _, step in preparation:  # they are the model's own, and are fitted in place
            fit, watch = _prepared(step, fit, watch)
        self.best_iteration_ = int(fit_booster(booster, fit, watch, self.patience, params))
        self.estimator_: Any = model
        return self

    def _divide(self, X: Any, y: Any, groups: Any) -> tuple[np.ndarray, np.ndarray]:
        fold, n_rows = running_fold.get(), count_rows(X)
        size, seed = self.validation_size, self.random_state
        classes = y if is_classifier(self.estimator) else None
        if fold is not None and fold_that_trains_on(X):
            groups = fold.training_groups() if groups is None else groups
            return carve_from_fold(fold, size, classes, groups, seed)
        if fold is not None and groups is None and fold.labels.groups.values is not None:
            warnings.warn(_GROUPS_LOST, stacklevel=3)
        if fold is not None and fold.chronology is not None:
            return carve_latest(np.arange(n_rows), size, groups, fold.chronology)
        return carve(n_rows, size, classes, groups, seed)

    def __sklearn_clone__(self) -> Any:
        adapt_catboost()
        return super().__sklearn_clone__()

    def _fitted(self) -> Any:
        check_is_fitted(self)
        return self.estimator_

    def predict(self, X: Rows) -> np.ndarray:
        """Predict with the best round."""
        return self._fitted().predict(X)

    @_inner_has("predict_proba")
    def predict_proba(self, X: Rows) -> np.ndarray:
        """Predict class probabilities with the best round."""
        return self._fitted().predict_proba(X)

    @_inner_has("decision_function")
    def decision_function(self, X: Rows) -> np.ndarray:
        """Give raw scores with the best round."""
        return self._fitted().decision_function(X)

    def score(self, X: Rows, y: Rows | None, sample_weight: ArrayLike | None = None) -> float:
        """Give the estimator's own score."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(self._fitted().score(X, y, **weights))

    def __getattr__(self, name: str) -> Any:
        model = vars(self).get("estimator_") if name.endswith("_") and name[0] != "_" else None
        while isinstance(model, Pipeline) and not hasattr(model, name):
            model = model.steps[-1][1]
        if model is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(model, name)

    def __sklearn_tags__(self) -> Any:
        return copy.deepcopy(get_tags(self.estimator))


def _prepared(step: Any, fit: _Rows, watch: _Rows) -> tuple[_Rows, _Rows]:
    if not hasattr(step, "fit_resample"):
        steps = Pipeline([("step", step)])
        fit = fit._replace(X=steps.fit_transform(fit.X, fit.y))
        return fit, watch._replace(X=steps.transform(watch.X))
    if fit.weights is not None or fit.offsets is not None:
        raise ValueError(f"{type(step).__name__} changes the rows, so they cannot have weights.")
    X, y = step.fit_resample(fit.X, fit.y)  # the validation rows stay as new data will be
    return fit._replace(X=X, y=y), watch


def _fitter_of(booster: Any) -> Any:
    if isinstance(booster, HistGradientBoostingClassifier | HistGradientBoostingRegressor):
        return _fit_histogram_booster
    libraries = {kind.__module__.partition(".")[0] for kind in type(booster).__mro__}
    if "lightgbm" in libraries:
        return _fit_lightgbm
    if "xgboost" in libraries:
        return _fit_xgboost
    if "catboost" in libraries:
        return _fit_catboost
    raise TypeError(
        "EarlyStoppingEstimator takes a LightGBM, XGBoost, CatBoost or HistGradientBoosting model, "
        f"or a Pipeline that ends in one; not {type(booster).__name__}. For other models, call "
        "fold.split_train() in run_folds."
    )


def _fit_histogram_booster(model: Any, fit: _Rows, watch: _Rows, patience: int, params: Any) -> Any:
    if fit.offsets is not None:
        raise TypeError("HistGradientBoosting takes no init_score or base_margin.")
    model.set_params(early_stopping=True, n_iter_no_change=patience)
    watched = {"X_val": watch.X, "y_val": watch.y, "sample_weight_val": watch.weights}
    model.fit(fit.X, fit.y, fit.weights, **watched, **params)
    best = max(1, int(np.argmax(model.validation_score_)))  # the first entry precedes round 1
    drop_rounds_after(model, best)  # it would go on predicting with the rounds past its best
    return best


def _fit_lightgbm(model: Any, fit: _Rows, watch: _Rows, patience: int, params: Any) -> Any:
    import lightgbm

    stop = lightgbm.early_stopping(patience, first_metric_only=True, verbose=False)
    params = params | {
        "callbacks": [*(params.get("callbacks") or ()), stop],
        "eval_set": [(watch.X, watch.y)],
        "eval_sample_weight": _listed(_with_positive_weight(model.get_params(), fit.y, watch)),
        "eval_init_score": _listed(watch.offsets),
    }
    with warnings.catch_warnings():
        # Its successor `eval_y` does not number the classes, and so scores the wrong ones.
        warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
        model.fit(fit.X, fit.y, sample_weight=fit.weights, init_score=fit.offsets, **params)
    return model.best_iteration_ or model.booster_.current_iteration()


def _with_positive_weight(settings: dict[str, Any], y_fit: Any, watch: _Rows) -> Any:
    """LightGBM starts from the plain class shares and then leaves them, as its weights demand.

    Unless the validation rows are weighted too, that looks like overfitting from the first round.
    """
    if not settings.get("is_unbalance") and settings.get("scale_pos_weight") in (None, 1):
        return watch.weights
    classes, counts = np.unique(y_fit, return_counts=True)
    if len(classes) != 2:
        return watch.weights
    factor = counts[0] / counts[1] if settings.get("is_unbalance") else settings["scale_pos_weight"]
    weights = np.where(np.ravel(watch.y) == classes[1], factor, 1.0)
    return weights if watch.weights is None else weights * np.asarray(watch.weights)


def _fit_xgboost(model: Any, fit: _Rows, watch: _Rows, patience: int, params: Any) -> Any:
    model.set_params(early_stopping_rounds=patience)
    watched = {
        "eval_set": [(watch.X, watch.y)],
        "sample_weight_eval_set": _listed(watch.weights),
        "base_margin_eval_set": _listed(watch.offsets),
        "verbose": False,
    }
    model.fit(fit.X, fit.y, sample_weight=fit.weights, base_margin=fit.offsets, **watched | params)
    return model.best_iteration + 1


def _fit_catboost(model: Any, fit: _Rows, watch: _Rows, patience: int, params: Any) -> Any:
    from catboost import Pool

    own, names = model.get_params(), ("cat_features", "text_features", "embedding_features")
    kinds = {name: params.pop(name, own.get(name)) for name in names}
    training, watched = (
        Pool(e.X, e.y, weight=e.weights, baseline=e.offsets, **kinds) for e in (fit, watch)
    )
    if not {"verbose", "silent", "logging_level", "metric_period"} & {*own, *params}:
        params["verbose"] = False
    model.fit(
        training, eval_set=watched, early_stopping_rounds=patience, use_best_model=True, **params
    )
    return model.get_best_iteration() + 1


def _listed(values: Any) -> list[Any] | None:
    return None if values is None else [values]
