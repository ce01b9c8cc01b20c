"""`PCA` with an exact solver: decompose once, and keep the leading components."""

import copy
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from foldpar.sklearn_private import take_rows
from foldpar.tasks.sharing.rule import Inputs, Reading, Rule, Spec, is_count, is_exactly

_PER_COMPONENT = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
)


class Components(Rule):
    varies = frozenset({"n_components"})
    transforms = True
    fit_params = frozenset()

    def accepts(self, spec: Spec) -> bool:
        if not is_exactly(spec, "sklearn.decomposition", "PCA") or spec.get("copy") is not True:
            return False
        size = spec.get("n_components")
        is_size = size is None or is_count(size) or (isinstance(size, float) and 0 < size < 1)
        return is_size and spec.get("svd_solver") in ("auto", "full", "covariance_eigh")

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        if sparse.issparse(inputs.X.values):
            return
        shape = np.shape(inputs.X.values)
        solvers = [_solver(spec, shape) for spec in specs]
        solver = next((each for each in solvers if each), None)
        if solver is None or solvers.count(solver) < 2:
            return
        started = time.perf_counter()
        whole, X = specs[0].build(n_components=None, svd_solver=solver), inputs.X.copy()
        if solver == "full":  # its training output comes from the decomposition itself
            scores = whole.fit_transform(X)
        else:
            whole.fit(X)
        seconds = time.perf_counter() - started
        for position, spec in enumerate(specs):
            if solvers[position] == solver:
                model = _truncated(whole, spec)
                if solver == "full":
                    output = take_rows(scores, slice(0, int(model.n_components_)), axis=1)
                else:
                    output = model.transform(X)
                yield Reading(position, model, seconds, output=output)


def _solver(spec: Spec, shape: tuple[int, ...]) -> str | None:
    """The exact solver that a plain fit would use, if any."""
    size = spec.get("n_components") or min(shape)
    if size > min(shape):
        return None
    if spec.get("svd_solver") != "auto":
        return str(spec.get("svd_solver"))
    if shape[1] <= 1000 and shape[0] >= 10 * shape[1]:
        return "covariance_eigh"
    return None if max(shape) > 500 and 1 <= size < 0.8 * min(shape) else "full"


def _truncated(whole: Any, spec: Spec) -> Any:
    model = copy.copy(whole)
    model.n_components, model.svd_solver = spec.get("n_components"), spec.get("svd_solver")
    size = model.n_components or whole.n_components_
    if size < 1:
        size = np.searchsorted(np.cumsum(whole.explained_variance_ratio_), size, side="right") + 1
    model.n_components_ = size
    for name in _PER_COMPONENT:
        setattr(model, name, getattr(whole, name)[:size].copy(order="K"))
    rest = whole.explained_variance_[size:]
    model.noise_variance_ = rest.mean() if len(rest) else 0.0
    return model
