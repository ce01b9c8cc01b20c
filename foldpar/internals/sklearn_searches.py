"""The private names of scikit-learn's searches."""

from typing import Any

from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._search_successive_halving import (
    HalvingGridSearchCV,
    HalvingRandomSearchCV,
)
from sklearn.utils._param_validation import Interval

__all__ = ["BaseSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV", "Interval"]


def constraints(kind: Any) -> dict[str, Any]:
    return dict(kind._parameter_constraints)


def prepare_own_search(search: Any, splitter: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
    """What `fit` does before it calls `_run_search`."""
    search._checked_cv_orig = splitter
    search._check_input_parameters(X=X, y=y, split_params=params)
