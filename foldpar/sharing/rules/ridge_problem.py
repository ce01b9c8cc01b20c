"""Ridge and least squares on many folds at once: what the two ways of doing so have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from foldpar.internals.sklearn import check_parameters
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import estimators_code, require
from foldpar.sharing.rules.ridge import require_usual_floats
from foldpar.tasks.data import FoldData
from foldpar.tasks.scoring import Responses

# Past these limits, rounding in the plain fit or in the formulas could reach 1e-9 of a score.
_LARGEST_CONDITION = 1e5  # of the normal equations
_LARGEST_OFFSET = 1e3  # of a mean, in standard deviations


class FoldFit(NamedTuple):
    fold: FoldData
    candidate: int
    responses: Responses
    seconds: float  # what a plain fit would have taken


class Problem:
    """The data, and candidates that differ only in their penalty."""

    def __init__(self, folds: Sequence[FoldData], candidates: dict[int, Candidate]) -> None:
        self._models = {index: each.build() for index, each in candidates.items()}
        self.n_workers = folds[0].room.n_workers
        require(not sparse.issparse(folds[0].X.values), "X is sparse")
        require_usual_floats(folds[0].X.values, np.float64)
        with estimators_code():
            for model in self._models.values():
                check_parameters(model)
            data = folds[0].X.values, folds[0].labels.y.values
            X, y = validate_data(model, *data, multi_output=True, y_numeric=True)
            require(X.dtype.kind != "f" or X.dtype == np.float64, f"X is {X.dtype}")
            require(y.shape[1:] != (1,) and y.dtype.kind in "biuf", "y is a column, or no numbers")
        self.alphas = {key: getattr(model, "alpha", 0.0) for key, model in self._models.items()}
        self.has_intercept = bool(model.fit_intercept)
        self.X, self.y = X.astype(float, copy=False), y.astype(float, copy=False)

    def check_digits(self, eigenvalues: np.ndarray, means: Any, spreads: Any) -> None:
        """Of the scatter of X, and of each column of X and y."""
        spectrum = eigenvalues + min(self.alphas.values())
        is_near_zero = (np.abs(means) <= _LARGEST_OFFSET * spreads) | (spreads == 0)
        require(spectrum.max() < _LARGEST_CONDITION * spectrum.min(), "X is ill-conditioned")
        require(is_near_zero.all(), "the columns' offsets would cost digits")

    def fit_of(self, fold: FoldData, candidate: int, values: Any, seconds: float) -> FoldFit:
        responses = Responses(self._models[candidate], None, {"predict": values}.__getitem__)
        return FoldFit(fold, candidate, responses, seconds)
