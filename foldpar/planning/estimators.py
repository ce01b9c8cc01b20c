"""What a call needs to know of its estimator before any fit."""

from __future__ import annotations

import copy
from typing import Any

from sklearn.base import clone
from sklearn.metrics import check_scoring
from sklearn.pipeline import Pipeline

from foldpar.internals.catboost import adapt_catboost
from foldpar.internals.sklearn import has_callbacks
from foldpar.results.searches import SearchViews
from foldpar.types import Estimator, Metrics


def title_of(estimator: Any) -> str:
    if isinstance(estimator, Pipeline) and estimator.steps:
        return f"Pipeline({title_of(estimator.steps[-1][1])})"
    inner = getattr(estimator, "estimator", None)
    is_wrapper = hasattr(inner, "fit") and not hasattr(estimator, "n_estimators")
    return type(estimator).__name__ + (f"({title_of(inner)})" if is_wrapper else "")


def is_search(estimator: object) -> bool:
    """Whether it is one of foldpar's own searches, or of a subclass."""
    return isinstance(estimator, SearchViews)


def can_be_flattened(estimator: Any) -> bool:
    """Whether its `fit` is known to do what the plan of a search does, and no more."""
    is_own = is_search(estimator) and type(estimator).__module__ == "foldpar"
    is_own &= not getattr(estimator, "_nests_whole", False)  # its rounds are scikit-learn's code
    return is_own and bool(estimator.refit) and not has_callbacks(estimator)


def detached(estimator: Estimator) -> Any:
    """An unfitted copy that can travel: a search leaves its executor behind."""
    model = clone(estimator)
    return model.set_params(executor=None) if can_be_flattened(model) else model


def scorer_for(estimator: Estimator, scoring: Metrics) -> Any:
    adapt_catboost()
    model = without_study(detached(estimator)) if is_search(estimator) else estimator
    return check_scoring(model, scoring)


def without_study(search: Any) -> Any:
    """For a worker, which would open its storage."""
    twin = copy.copy(search)
    vars(twin).update(dict.fromkeys(vars(twin).keys() & {"study", "callbacks"}))
    return twin
