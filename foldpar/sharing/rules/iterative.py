"""Linear models and networks that iterate: a fit that converged serves every larger `max_iter`.

An equivalent fit starts from that of the next stronger penalty.
"""

from __future__ import annotations

import copy
import functools
import time
import warnings
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from foldpar.randomness import generator_states, restore_generators
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    is_amount,
    is_count,
    is_exactly,
    require,
    require_settings,
)
from foldpar.sharing.rules.linear_responses import LinearResponses
from foldpar.sharing.rules.logistic import LogisticProblem

_WITH_PATHS = ("LogisticRegression", "Lasso", "ElasticNet")
_LINEAR = (*_WITH_PATHS, "LinearSVC", "LinearSVR")
_CLASSES = (*_LINEAR, "SGDClassifier", "SGDRegressor", "MLPClassifier", "MLPRegressor")
_STRENGTHS = frozenset({"C", "alpha"})
_LONGEST_PATH = 5  # a task with one of its fits has to make those before it
_ONLY_FOR_SOLVER = {
    "sgd": ("learning_rate", "power_t", "momentum", "nesterovs_momentum"),
    "adam": ("beta_1", "beta_2", "epsilon"),
}


class IterativeRule(Rule):
    varies = frozenset({"max_iter"})
    shares = varies | _STRENGTHS | {"l1_ratio", "penalty", "solver", "class_weight", "tol"}
    chunk = "family"

    def applies_to(self, candidate: Candidate) -> bool:
        return is_exactly(candidate, "sklearn", *_CLASSES)

    def canonical(self, candidate: Candidate) -> Candidate:
        if candidate.name.startswith("MLP"):
            others = (v for k, v in _ONLY_FOR_SOLVER.items() if not candidate.having("solver", k))
            return candidate.without(*sum(others, ()))
        if candidate.name == "LogisticRegression" and candidate.having("penalty", None):
            return candidate.without("C", "l1_ratio")
        is_unmixed = candidate.having("penalty", None, "l1", "l2")
        return candidate.without("l1_ratio") if is_unmixed else candidate

    def check(self, candidate: Candidate) -> None:
        require(candidate.is_valid, "a parameter has a value that it refuses")
        require(is_count(candidate.get("max_iter")), "max_iter is no count")
        require_settings(candidate, warm_start=(False, None), verbose=(0, None))

    def kin(self, candidate: Candidate) -> Hashable:
        return candidate.key(_STRENGTHS | self.varies)

    def bases(self, kin: list[Candidate]) -> list[Hashable]:
        """The path that each is on, from the strongest penalty to the weakest."""
        searched = {tuple(_STRENGTHS & each.changes.keys()) for each in kin}
        if kin[0].name not in _WITH_PATHS or kin[0].having("solver", "liblinear"):
            return []
        if searched not in ({("C",)}, {("alpha",)}):
            return []
        ((name,),) = searched
        values = {float(each.get(name)) for each in kin if is_amount(each.get(name))}
        ordered = sorted(values, reverse=name == "alpha")
        paths = (ordered[at : at + _LONGEST_PATH] for at in range(0, len(ordered), _LONGEST_PATH))
        path_of = {value: (name, *path) for path in paths if len(path) > 1 for value in path}
        return [path_of.get(each.get(name)) for each in kin]

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> _Fitter:
        return _Fitter(candidates, inputs)

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: _Fitter
    ) -> Iterator[SharedFit | Declined]:
        model, seconds, states = None, 0.0, generator_states() if family[1:] else None
        for position, each in sorted(enumerate(family), key=lambda pair: pair[1].get("max_iter")):
            # A path depends on max_iter even where its fits converge.
            is_new = model is None or not _has_converged(model) or bool(each.basis)
            if is_new:
                if states:
                    restore_generators(states)
                started = time.perf_counter()
                model = prepared.on_path(each) if each.basis else prepared.fit(each)
                seconds = time.perf_counter() - started
            respond = functools.partial(prepared.respond, model)
            yield SharedFit(position, model, seconds, respond=respond, is_new=is_new)


def _has_converged(model: Any) -> bool:
    return bool(np.max(model.n_iter_) < model.max_iter)


class _Fitter:
    """Once a fit has checked the fold's values, the others need not."""

    def __init__(self, candidates: list[Candidate], inputs: Inputs) -> None:
        self._candidates, self._inputs, self._is_checked = candidates, inputs, False
        self._on_paths: dict[Hashable, Any] = {}
        self._problems: dict[Hashable, LogisticProblem | None] = {}
        self._linear = LinearResponses(inputs.queries)

    def fit(self, candidate: Candidate, start: Any = None) -> Any:
        model, key = (
            candidate.build(),
            candidate.key(_STRENGTHS | {"max_iter", "tol", "warm_start"}),
        )
        if start is not None:
            model.coef_, model.intercept_ = copy.deepcopy((start.coef_, start.intercept_))
        if problem := self._problems.get(key):
            problem.fit(model)
            return model
        X, y, params = self._inputs.X, self._inputs.y, copy.deepcopy(self._inputs.fit_params)
        is_finite = self._is_checked or None
        with (
            estimators_code(),
            config_context(assume_finite=is_finite, skip_parameter_validation=True),
        ):
            model.fit(X.copy(), y.copy(), **params)
        self._is_checked = True
        if candidate.name == "LogisticRegression" and not params and key not in self._problems:
            self._problems[key] = LogisticProblem.like(model, X.values, y.values)
        return model

    def on_path(self, candidate: Any) -> Any:
        """A path is walked in one go, so that its draws do not depend on the rest of the task."""
        (name, *path), others = candidate.basis, candidate.key(_STRENGTHS)
        if (others, candidate.get(name)) not in self._on_paths:
            wanted = {each.get(name) for each in self._candidates if each.key(_STRENGTHS) == others}
            last = max(at for at, value in enumerate(path) if value in wanted)
            model, n_steps = None, 0
            for value in path[: last + 1]:
                model, n_steps = self._next(candidate.changed(**{name: value}), model, n_steps)
                self._on_paths[others, value] = model
        return self._on_paths[others, candidate.get(name)]

    def _next(self, candidate: Candidate, before: Any, n_steps: int) -> tuple[Any, int]:
        """A warm start must not get further than `max_iter` would let a plain fit get."""
        n_left = candidate.get("max_iter") - n_steps
        if before is not None and n_left > 0:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model = self.fit(candidate.changed(warm_start=True, max_iter=n_left), before)
            if _has_converged(model):
                return model, n_steps + int(np.max(model.n_iter_))
        model = self.fit(candidate)
        return model, int(np.max(model.n_iter_))

    def respond(self, model: Any, part: str, method: str) -> Any:
        if type(model).__name__ in _LINEAR and method in ("predict", "decision_function"):
            return self._linear(model, model.coef_, model.intercept_, part, method)
        return getattr(model, method)(self._inputs.queries[part].copy())
