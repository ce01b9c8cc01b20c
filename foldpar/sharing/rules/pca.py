"""`PCA` with an exact solver: decompose once, and keep the leading components."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from foldpar.internals.sklearn import take_rows
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_count,
    require,
    require_settings,
)

_OTHER_SOLVER = "at this size, its solver depends on n_components"
_PER_COMPONENT = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
)


class PCARule(Rule):
    package, classes = "sklearn.decomposition", ("PCA",)
    shares = varies = frozenset({"n_components"})
    transforms = gives_models = True
    fit_params = frozenset()

    def check(self, candidate: Candidate) -> None:
        require_settings(candidate, copy=(True,), svd_solver=("auto", "full", "covariance_eigh"))
        size = candidate.get("n_components")
        is_size = size is None or is_count(size) or (isinstance(size, float) and 0 < size < 1)
        require(is_size, f"n_components={size!r}")

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        require(not sparse.issparse(inputs.X.values), "X is sparse")
        with estimators_code():
            solvers = [_solver(each, np.shape(inputs.X.values)) for each in family]
        solver = next((each for each in solvers if each), None)
        require(solver and solvers.count(solver) > 1, _OTHER_SOLVER)
        started = time.perf_counter()
        whole, X = family[0].build(n_components=None, svd_solver=solver), inputs.X.copy()
        with estimators_code():  # the full solver's output comes from the decomposition itself
            scores = whole.fit_transform(X) if solver == "full" else whole.fit(X)
        seconds = time.perf_counter() - started
        for position, candidate in enumerate(family):
            if solvers[position] != solver:
                yield Declined(_OTHER_SOLVER)
                continue
            model = _truncated(whole, candidate)
            if solver == "full":
                output = take_rows(scores, slice(0, int(model.n_components_)), axis=1)
            else:
                output = model.transform(X)
            yield SharedFit(position, model, seconds, output=output)


def _solver(candidate: Candidate, shape: tuple[int, ...]) -> str | None:
    """The exact solver that a plain fit would use, if any."""
    size = candidate.get("n_components") or min(shape)
    if size > min(shape):
        return None
    if candidate.get("svd_solver") != "auto":
        return str(candidate.get("svd_solver"))
    if shape[1] <= 1000 and shape[0] >= 10 * shape[1]:
        return "covariance_eigh"
    return None if max(shape) > 500 and 1 <= size < 0.8 * min(shape) else "full"


def _truncated(whole: Any, candidate: Candidate) -> Any:
    model = copy.copy(whole)
    model.n_components, model.svd_solver = (
        candidate.get("n_components"),
        candidate.get("svd_solver"),
    )
    size = model.n_components or whole.n_components_
    if size < 1:
        size = np.searchsorted(np.cumsum(whole.explained_variance_ratio_), size, side="right") + 1
    model.n_components_ = size
    for name in _PER_COMPONENT:
        setattr(model, name, getattr(whole, name)[:size].copy(order="K"))
    rest = whole.explained_variance_[size:]
    model.noise_variance_ = rest.mean() if len(rest) else 0.0
    return model
