"""Share through `MultiOutput*`, `OneVsRestClassifier` and `TransformedTargetRegressor`.

The wrapper is fitted once around a stand-in, which notes the targets that it is given. The inner
candidates are fitted on these by their own rules, and the wrapper combines their responses.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import get_tags

from foldpar.internals.sklearn import count_rows
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    NamesWith,
    Rule,
    SharedFit,
    estimators_code,
    is_exactly,
    require,
    require_memory,
)
from foldpar.tasks.data import Table
from foldpar.tasks.scoring import RESPONSES, Questions, methods_for

_CLASSES = (
    *("MultiOutputClassifier", "MultiOutputRegressor"),
    *("OneVsRestClassifier", "TransformedTargetRegressor"),
)
_LIBRARIES = ("sklearn", "xgboost", "lightgbm")


class WrapperRule(Rule):
    package, classes = "sklearn", _CLASSES
    shares = varies = NamesWith("estimator", "regressor")
    chunk = "variant"

    def check(self, candidate: Candidate) -> None:
        inner = _inner(candidate)
        require(hasattr(inner.base, "get_params"), "it has no inner estimator")
        if _inner_name(candidate) == "estimator":
            # One target's draws would decide the next one's, differently for each candidate.
            require(not _may_draw(inner), "its estimator may draw, and has no random_state")

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        name, inners = _inner_name(family[0]), [_inner(each) for each in family]
        own = {k: v for k, v in family[0].changes.items() if k not in self.shares}
        with estimators_code():
            wrapper = Candidate(family[0].base, own).build()
            setattr(wrapper, name, _Recorder(get_tags(inners[0].build())))
            vars(wrapper).update({"n_jobs": None} if hasattr(wrapper, "n_jobs") else {})
            wrapper.fit(inputs.X.values, inputs.y.copy(), **inputs.fit_params)
        members = getattr(wrapper, "estimators_", None) or [wrapper.regressor_]
        n_values = (
            len(family) * len(members) * sum(count_rows(e.values) for e in inputs.queries.values())
        )
        require_memory(32 * n_values, inputs.n_workers)
        questions, seconds = _questions_to_members(wrapper, inputs.questions), [0.0] * len(family)
        answers: list[list[Any]] = [[] for _ in family]
        for member in members:
            if not isinstance(member, _Recorder):  # for a label that never varies
                for each in answers:
                    each.append(member)
                continue
            own_inputs = inputs._replace(y=Table(member.y_), questions=questions)
            for position, spent, responses in inputs.fit_inner(inners, own_inputs):
                seconds[position] += spent
                with estimators_code():
                    answers[position].append(_Answers(responses, questions))
        for position, found in enumerate(answers):
            if len(found) < len(members):
                yield Declined("a fit of its estimator was not shared, or failed")
            else:
                respond = functools.partial(_respond, wrapper, found, inputs)
                yield SharedFit(
                    position, _around(wrapper, found, "test"), seconds[position], None, respond
                )


def _inner_name(candidate: Candidate) -> str:
    return "regressor" if hasattr(candidate.base, "regressor") else "estimator"


def _inner(candidate: Candidate) -> Candidate:
    return candidate.part(_inner_name(candidate), getattr(candidate.base, _inner_name(candidate)))


def _may_draw(candidate: Candidate) -> bool:
    """Whether its fit may depend on the global generators."""
    try:
        model = candidate.build()
    except ValueError:
        return True
    values = [model, *model.get_params().values()]
    functions = (
        each for each in values if callable(each) and not isinstance(each, type | np.ufunc)
    )
    if any(not getattr(each, "__name__", "").startswith(("f_", "chi2")) for each in functions):
        return True
    return any(_draws_itself(Candidate(e, {})) for e in values if hasattr(e, "get_params"))


def _draws_itself(step: Candidate) -> bool:
    library = type(step.base).__module__.partition(".")[0]
    if library != "sklearn" or not step.having("random_state", None):
        return library not in _LIBRARIES
    if is_exactly(step, "sklearn.svm", "SVC", "SVR"):
        return step.having("probability", True)
    is_exact = step.having("solver", "lbfgs", "newton-cg", "newton-cholesky", "cholesky", "auto")
    is_linear = type(step.base).__module__.startswith("sklearn.linear_model.")
    return not (is_linear and (is_exact or step.having("selection", "cyclic")))


def _questions_to_members(wrapper: Any, questions: Questions) -> Questions:
    is_one_vs_rest = hasattr(wrapper, "label_binarizer_")
    for_labels = ("decision_function", "predict_proba") * is_one_vs_rest + ("predict",)
    asked = (tuple(name for name in each if hasattr(type(wrapper), name)) for each in questions)
    return frozenset(for_labels if each == ("predict",) else each for each in asked if each)


class _Recorder(BaseEstimator):
    def __init__(self, tags: Any) -> None:
        self.tags = tags

    def __sklearn_tags__(self) -> Any:
        return self.tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> _Recorder:
        self.y_ = y
        if is_classifier(self):
            self.classes_ = np.unique(y)
        return self

    def predict(self, X: Any) -> None:
        raise AssertionError("a wrapper asked for predictions as it was fitted")


class _Answers:
    """The responses of one inner candidate for one target, in the place of its model."""

    part = "test"

    def __init__(self, responses: dict[str, Any], questions: Questions) -> None:
        model = responses["test"].lender
        self._tags = get_tags(model)
        self._given = {
            method: {part: each.to(method) for part, each in responses.items()}
            for method in methods_for(model, questions)
        }

    def __sklearn_tags__(self) -> Any:
        return self._tags

    def __getattr__(self, name: str) -> Any:
        if name == "predict" or (name in RESPONSES and name in self._given):
            return lambda _: self._given[name][self.part].copy()
        raise AttributeError(name)


def _around(wrapper: Any, members: list[Any], part: str) -> Any:
    model, members = copy.copy(wrapper), list(map(copy.copy, members))
    for each in members:
        each.part = part
    is_single = hasattr(model, "regressor_")
    vars(model).update({"regressor_": members[0]} if is_single else {"estimators_": members})
    return model


def _respond(wrapper: Any, members: list[Any], inputs: Inputs, part: str, method: str) -> Any:
    return getattr(_around(wrapper, members, part), method)(inputs.queries[part].values)
