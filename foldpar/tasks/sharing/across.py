"""Ridge and least squares on many folds at once: what the two ways of doing so have in common."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import validate_data

from foldpar.sklearn_private import check_parameters
from foldpar.tasks.data import FoldData
from foldpar.tasks.scoring import Answers
from foldpar.tasks.sharing.ridge import is_cholesky_ridge
from foldpar.tasks.sharing.rule import Spec, is_exactly

# Past these limits, rounding in the plain fit or in the formulas could reach 1e-9 of a score.
_LARGEST_CONDITION = 1e5  # of the normal equations
_LARGEST_OFFSET = 1e3  # of a mean, in standard deviations


class Answered(NamedTuple):
    fold: FoldData
    candidate: int
    answers: Answers
    seconds: float  # what a plain fit would have taken


class Problem:
    """The data, and candidates that differ only in their penalty. Raises for anything else."""

    def __init__(self, folds: Sequence[FoldData], specs: dict[int, Spec]) -> None:
        self._models = {candidate: spec.build() for candidate, spec in specs.items()}
        for model in self._models.values():
            check_parameters(model)
        self.alphas = {key: getattr(model, "alpha", 0.0) for key, model in self._models.items()}
        self.has_intercept = bool(model.fit_intercept)
        X, y = validate_data(model, folds[0].X.values, folds[0].labels.y.values, multi_output=True)
        if X.dtype == np.float32 or y.shape[1:] == (1,):
            raise ValueError("left to the plain fit")
        self.X, self.y = X.astype(float, copy=False), y.astype(float, copy=False)

    def is_well_posed(self, eigenvalues: np.ndarray, means: Any, spreads: Any) -> bool:
        """Of the scatter of X, and of each column of X and y."""
        spectrum = eigenvalues + min(self.alphas.values())
        is_near_zero = (np.abs(means) <= _LARGEST_OFFSET * spreads) | (spreads == 0)
        return bool(spectrum.max() < _LARGEST_CONDITION * spectrum.min() and is_near_zero.all())

    def answered(self, fold: FoldData, candidate: int, values: Any, seconds: float) -> Answered:
        answers = Answers(self._models[candidate], None, {"predict": values}.__getitem__)
        return Answered(fold, candidate, answers, seconds)


def accepts(spec: Spec) -> bool:
    if is_exactly(spec, "sklearn.linear_model", "LinearRegression"):
        return spec.get("positive") is False and spec.get("tol") <= 1e-6
    return is_cholesky_ridge(spec) and type(spec.base).__name__ == "Ridge"


def trains_on_the_rest(fold: FoldData) -> bool:
    return fold.split.train is fold.split.within is fold.split.y_order is None
