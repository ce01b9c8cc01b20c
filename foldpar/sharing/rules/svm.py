"""`SVC` and `SVR`: one Gram matrix for every kernel, and one kernel for every C."""

from __future__ import annotations

import copy
import functools
import math
import time
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.utils.validation import validate_data

from foldpar.internals.sklearn import encoding_targets_once, with_own_kernel
from foldpar.sharing.candidate import Candidate, hashable
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    require,
    require_memory,
    require_settings,
)
from foldpar.sharing.rules.kernels import Gram, Kernel, Kernels
from foldpar.tasks.scoring import Questions
from foldpar.types import Params

_DOUBT = 1e-9  # decision values this close to zero or to each other are left to libsvm
_PROBE_ROWS = 200
_SETTINGS = {
    "linear": (),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
    "poly": ("gamma", "coef0", "degree"),
}
# Rough nanoseconds for one value, less its dot product: in libsvm, and in a shared kernel.
_COSTS = {"linear": (6, 3), "rbf": (12, 7), "sigmoid": (25, 12), "poly": (9, 8)}


class SVMRule(Rule):
    package, classes = "sklearn.svm", ("SVC", "SVR")
    varies = frozenset(
        {"C", "epsilon", "class_weight", "decision_function_shape", "tol", "shrinking"}
    )
    shares = varies.union(Kernel._fields[1:], {"kernel"})
    chunk = "variant"

    def skipping(self, candidate: Candidate, questions: Questions) -> Params:
        """Probabilities take five more fits."""
        is_read = any("proba" in each[0] for each in questions)
        if is_read or not candidate.having("probability", True):
            return {}
        return {"probability": type(candidate.base)().probability}

    def canonical(self, candidate: Candidate) -> Candidate:
        if not candidate.having("kernel", *_SETTINGS):
            return candidate
        return candidate.without(*set(Kernel._fields) - set(_SETTINGS[candidate.get("kernel")]))

    def check(self, candidate: Candidate) -> None:
        require(candidate.is_valid, "a parameter has a value that it refuses")
        require_settings(candidate, kernel=tuple(_SETTINGS), break_ties=(False, None))
        require_settings(candidate, probability=("deprecated", False, None))

    def kin(self, candidate: Candidate) -> Hashable:
        is_named = candidate.having("gamma", "scale", "auto")  # they may come to one number
        return (candidate.changed(gamma="auto") if is_named else candidate).key(self.varies)

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> _Machines:
        require(not sparse.issparse(inputs.X.values), "X is sparse")
        return _Machines(candidates, inputs)

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: _Machines
    ) -> Iterator[SharedFit | Declined]:
        for position, candidate in enumerate(family):
            yield prepared.fit(candidate)._replace(position=position)


class _Machines:
    """Fits on a shared kernel where that pays, and else on libsvm's own."""

    def __init__(self, candidates: list[Candidate], inputs: Inputs) -> None:
        self._candidates, self._inputs = candidates, inputs
        check = functools.partial(validate_data, candidates[0].build(), dtype=np.float64, order="C")
        with estimators_code():
            self._X = check(inputs.X.values)
            self._queries = {k: check(X.values, reset=False) for k, X in inputs.queries.items()}
        self._variance = float(self._X.var())
        self._fits_by_kernel: dict[Kernel, set[Hashable]] = {}
        for each in candidates:
            self._fits_by_kernel.setdefault(self._kernel_of(each), set()).add(_settings_of(each))
        self._targets: dict[Hashable, list[Any]] = {}
        self._kernel: Kernel | None = None  # the latest, with what follows
        self._shared: Kernels | Declined
        self._fits: dict[Hashable, SharedFit] = {}

    def _kernel_of(self, candidate: Candidate) -> Kernel:
        settings = {name: candidate.get(name) for name in _SETTINGS[candidate.get("kernel")]}
        if settings.get("gamma") == "auto":
            settings["gamma"] = 1.0 / self._X.shape[1]
        elif settings.get("gamma") == "scale":
            settings["gamma"] = 1.0 / (self._X.shape[1] * self._variance) if self._variance else 1.0
        numbers = {k: int(v) if k == "degree" else float(v) for k, v in settings.items()}
        return Kernel(candidate.get("kernel"), **numbers)  # type: ignore[arg-type]

    def fit(self, candidate: Candidate) -> SharedFit:
        if (kernel := self._kernel_of(candidate)) != self._kernel:
            self._kernel, self._fits = kernel, {}
            try:
                self._shared = self._share(kernel)
            except Declined as declined:
                self._shared = declined
        is_new = (key := _settings_of(candidate)) not in self._fits
        if is_new:
            self._fits[key] = self._fit(candidate, kernel)
        fit = self._fits[key]
        model = copy.copy(fit.model)
        if hasattr(model, "decision_function_shape"):
            model.decision_function_shape = candidate.get("decision_function_shape")
        respond = functools.partial(self._respond, model, kernel, self._shared)
        return fit._replace(model=model, respond=respond, is_new=is_new and fit.is_new)

    def _share(self, kernel: Kernel) -> Kernels:
        # libsvm drops rows without weight, and then misnumbers a precomputed kernel.
        weights = self._inputs.weights
        with estimators_code():
            require(weights is None or np.all(np.asarray(weights) > 0), "some rows have no weight")
        require(self._pays(kernel), "so few support vectors need no shared kernel")
        return self._gram.kernels(kernel)

    @functools.cached_property
    def _gram(self) -> Gram:
        n_rows = len(self._X) + sum(map(len, self._queries.values()))
        require_memory(24 * len(self._X) * n_rows, self._inputs.n_workers)
        return Gram(self._X, self._queries)

    def _pays(self, kernel: Kernel) -> bool:
        """libsvm computes only the rows of its support vectors, which may be few."""
        n_columns, n_fits = self._X.shape[1], len(self._fits_by_kernel[kernel])
        gram = (3 + 0.02 * n_columns) / len(self._fits_by_kernel)
        return n_fits * self._support * self._libsvms_cost(kernel) > _COSTS[kernel.name][1] + gram

    def _libsvms_cost(self, kernel: Kernel) -> float:
        return _COSTS[kernel.name][0] + 0.1 * int(self._X.shape[1])

    @functools.cached_property
    def _support(self) -> float:
        """About what share of the rows are support vectors."""
        n_rows, typical = len(self._X), self._candidates[len(self._candidates) // 2]
        if n_rows <= 3 * _PROBE_ROWS:  # then a prediction's checks cost as much as its kernel
            return 1.0
        rows = np.random.default_rng(0).choice(n_rows, _PROBE_ROWS, replace=False)
        with estimators_code():
            probe = typical.build().fit(self._X[rows], np.asarray(self._inputs.y.values)[rows])
        share = len(probe.support_) / _PROBE_ROWS
        # In an easy problem, the share goes on falling as rows are added.
        return share * math.sqrt(_PROBE_ROWS / n_rows) if share < 0.3 else share

    def _fit(self, candidate: Candidate, kernel: Kernel) -> SharedFit:
        started, shared = time.perf_counter(), self._shared
        if isinstance(shared, Declined):
            model, X = candidate.build(), self._X
        else:
            model, X = candidate.build(kernel="precomputed"), shared.training
        y, targets = self._inputs.y, self._targets.setdefault(hashable(model.class_weight), [])
        is_checked = bool(targets) or np.isfinite(_numbers(y.values)).all() or None
        with (
            estimators_code(),
            config_context(assume_finite=is_checked, skip_parameter_validation=True),
            encoding_targets_once(model, targets),
        ):
            model.fit(X, y.copy(), **self._inputs.fit_params)
        seconds = time.perf_counter() - started
        if isinstance(shared, Declined):
            return SharedFit(0, model, seconds, is_new=True, remark=str(shared))
        spared = len(model.support_) * len(X) * self._libsvms_cost(kernel) / 1e9
        return SharedFit(0, model, seconds + spared)

    def _respond(
        self, model: Any, kernel: Kernel, shared: Kernels | Declined, part: str, method: str
    ) -> Any:
        if isinstance(shared, Declined):
            return getattr(model, method)(self._queries[part])
        answer, doubtful = _from_kernel(model, shared.queries[part], shared.error, method)
        if doubtful.any():
            true_model = with_own_kernel(model, self._X, *kernel)
            answer[doubtful] = getattr(true_model, method)(self._queries[part][doubtful])
        return answer


def _settings_of(candidate: Candidate) -> Hashable:
    """What a fit depends on besides its kernel."""
    names = sorted(SVMRule.varies - {"decision_function_shape"})
    return tuple(hashable(candidate.get(name)) for name in names)


def _numbers(y: Any) -> np.ndarray:
    y = np.asarray(y)
    return y if y.dtype.kind in "biuf" else np.zeros(1)


def _from_kernel(
    model: Any, kernel: np.ndarray, error: float, method: str
) -> tuple[np.ndarray, np.ndarray]:
    """The response, and the rows where rounding could show in a score."""
    weights = _duel_weights(model)
    margins = kernel @ weights + model.intercept_
    noise = error * np.linalg.norm(weights, axis=0).max()
    doubt = max(_DOUBT, 10 * noise)
    doubtful = (np.abs(margins) < doubt).any(axis=1)
    if hasattr(model, "classes_") and method == "predict":
        return _winners(model.classes_, margins), doubtful
    answer = margins[:, 0].copy() if margins.shape[1] == 1 else model.decision_function(kernel)
    order = np.argsort(margins[:, 0])  # ties between rows matter to a ranking metric
    close = np.flatnonzero(np.diff(margins[order, 0]) < doubt)
    doubtful[order[close]] = doubtful[order[close + 1]] = True
    return answer, doubtful | (noise > _DOUBT * margins.std() / 10)


def _duel_weights(model: Any) -> np.ndarray:
    """The weight of each training row in each pair of classes."""
    dual = model.dual_coef_.T
    if dual.shape[1] > 1:
        first, second = np.triu_indices(len(model.classes_), 1)
        owner = np.repeat(np.arange(len(model.classes_)), model.n_support_)[:, None]
        dual = dual[:, second - 1] * (owner == first) + dual[:, first] * (owner == second)
    weights = np.zeros((model.shape_fit_[0], dual.shape[1]))
    weights[model.support_] = dual
    return weights


def _winners(classes: np.ndarray, margins: np.ndarray) -> Any:
    if len(classes) == 2:
        return classes[(margins[:, 0] > 0).astype(int)]
    first, second = np.triu_indices(len(classes), 1)
    winners = np.where(margins > 0, first, second)
    votes = [(winners == each).sum(axis=1) for each in range(len(classes))]
    return classes[np.argmax(votes, axis=0)]
