"""scikit-learn's ensembles: fit the largest, and read the smaller off its first members."""

import copy
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from foldpar.sklearn_private import tree_input
from foldpar.tasks.sharing.rule import Inputs, Reading, Rule, Spec, is_count, is_exactly

_KINDS = ("RandomForest", "ExtraTrees", "Bagging", "AdaBoost", "GradientBoosting")
_CLASSES = [
    f"{kind}{role}"
    for kind in (*_KINDS, "HistGradientBoosting")
    for role in ("Classifier", "Regressor")
]

Responder = Callable[[int, str, str], Any]  # by size, part and method


class Ensembles(Rule):
    varies = frozenset({"n_estimators", "max_iter"})

    def accepts(self, spec: Spec) -> bool:
        return (
            is_exactly(spec, "sklearn.ensemble", *_CLASSES)
            and is_count(spec.get(_size_name(spec)))
            and not spec.get("warm_start")
            and not spec.get("oob_score")  # it warns or fails by size
        )

    def read(self, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
        return read_prefixes(specs, inputs, _size_name(specs[0]), _responder)


def read_prefixes(
    specs: list[Spec],
    inputs: Inputs,
    size_name: str,
    make_responder: Callable[[Any, list[int], Inputs], tuple[Responder, int]],
) -> Iterator[Reading]:
    """Fit the largest. `make_responder` also tells how many members it really has."""
    sizes = [int(spec.get(size_name)) for spec in specs]
    started = time.perf_counter()
    largest = specs[int(np.argmax(sizes))].build()
    largest.fit(inputs.X.copy(), inputs.y.copy(), **copy.deepcopy(inputs.fit_params))
    seconds = time.perf_counter() - started
    respond, members = make_responder(largest, sizes, inputs)
    for position, size in enumerate(sizes):
        size = min(size, members)
        share = seconds * size / members
        yield Reading(position, largest, share, respond=functools.partial(respond, size))


def _size_name(spec: Spec) -> str:
    return "max_iter" if hasattr(spec.base, "max_iter") else "n_estimators"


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
