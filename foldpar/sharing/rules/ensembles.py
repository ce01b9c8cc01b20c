"""scikit-learn's ensembles: fit the largest, and read the smaller off its first members."""

import copy
import functools
import numbers
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from foldpar.internals.sklearn import tree_input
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

_KINDS = ("RandomForest", "ExtraTrees", "Bagging", "AdaBoost", "GradientBoosting")
_CLASSES = tuple(
    f"{kind}{role}"
    for kind in (*_KINDS, "HistGradientBoosting")
    for role in ("Classifier", "Regressor")
)

Responder = Callable[[int, str, str], Any]  # by size, part and method


class EnsembleRule(Rule):
    package, classes = "sklearn.ensemble", _CLASSES
    shares = varies = frozenset({"n_estimators", "max_iter"})

    def check(self, candidate: Candidate) -> None:
        require(is_count(candidate.get(_size_name(candidate))), "its size is no count")
        # With `oob_score`, it warns or fails by size.
        require_settings(candidate, warm_start=(False, None), oob_score=(False, None))
        members = [candidate.get(name) for name in ("estimator", "init")]
        has_plain_changes = all(
            _is_plain_setting(value) for name, value in candidate.changes.items() if "__" in name
        )
        is_plain = has_plain_changes and all(map(_is_plain_member, members))
        require(is_plain, "its members may draw random numbers that it does not control")

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: None
    ) -> Iterator[SharedFit | Declined]:
        sizes, largest = largest_of(family, _size_name(family[0]))
        seconds = timed_fit(largest, inputs)
        respond, n_members = _responder(largest, sizes, inputs)
        return prefixes_of(largest, [min(each, n_members) for each in sizes], seconds, respond)


def _is_plain_member(member: Any) -> bool:
    if not hasattr(member, "get_params"):
        return True
    is_sklearns = type(member).__module__.startswith("sklearn.")
    return is_sklearns and all(map(_is_plain_setting, member.get_params(deep=False).values()))


def _is_plain_setting(value: object) -> bool:
    return isinstance(value, str | numbers.Number | dict | None)


def largest_of(family: list[Candidate], size_name: str) -> tuple[list[int], Any]:
    sizes = [int(each.get(size_name)) for each in family]
    return sizes, family[int(np.argmax(sizes))].build()


def timed_fit(model: Any, inputs: Inputs, **options: Any) -> float:
    started = time.perf_counter()
    with estimators_code():
        model.fit(inputs.X.copy(), inputs.y.copy(), **copy.deepcopy(inputs.fit_params), **options)
    return time.perf_counter() - started


def prefixes_of(
    largest: Any, sizes: list[int], seconds: float, respond: Responder
) -> Iterator[SharedFit]:
    for position, size in enumerate(sizes):
        share = seconds * size / max(sizes)
        yield SharedFit(position, largest, share, respond=functools.partial(respond, size))


def _size_name(candidate: Candidate) -> str:
    return "max_iter" if hasattr(candidate.base, "max_iter") else "n_estimators"


def _responder(largest: Any, sizes: list[int], inputs: Inputs) -> tuple[Responder, int]:
    name = type(largest).__name__
    is_histogram = name.startswith("Hist")
    members = largest.n_iter_ if is_histogram else len(largest.estimators_)
    wanted = {min(size, members) for size in sizes}

    @functools.cache
    def stages(part: str, method: str) -> dict[int, Any]:
        X = inputs.queries[part].copy()
        every = getattr(largest, f"staged_{method}")(X) if is_histogram else _means(largest, X)
        return {size: stage.copy() for size, stage in enumerate(every, 1) if size in wanted}

    def from_stages(size: int, part: str, method: str) -> Any:
        answer = stages(part, method)[size]
        return (
            answer.ravel() if method == "decision_function" and answer.shape[1:] == (1,) else answer
        )

    def from_means(size: int, part: str, method: str) -> Any:
        mean = stages(part, "mean")[size]
        if not hasattr(largest, "classes_") or method == "predict_proba":
            return mean
        return largest.classes_.take(mean.argmax(axis=1)) if method == "predict" else np.log(mean)

    def from_prefix(size: int, part: str, method: str) -> Any:
        return getattr(_prefix(largest, size), method)(inputs.queries[part].copy())

    if is_histogram:
        return from_stages, members
    is_forest = name.startswith(("RandomForest", "ExtraTrees")) and largest.n_outputs_ == 1
    return from_means if is_forest else from_prefix, members


def _means(forest: Any, X: Any) -> Iterator[Any]:
    """The forest's answer after each tree, summed in the forest's own order."""
    X = tree_input(forest, X)
    method = "predict_proba" if hasattr(forest, "classes_") else "predict"
    total = 0.0
    for count, tree in enumerate(forest.estimators_, 1):
        total = total + getattr(tree, method)(X, check_input=False)
        yield total / count


def _prefix(largest: Any, size: int) -> Any:
    model = copy.copy(largest)
    model.n_estimators = size  # bagging divides by it
    for name in ("estimators_", "estimators_features_", "estimator_weights_"):
        if hasattr(largest, name):
            setattr(model, name, getattr(largest, name)[:size])
    return model
