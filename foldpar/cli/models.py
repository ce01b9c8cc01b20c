"""Load the models that the options name, and set their parameters."""

from __future__ import annotations

import ast
import contextlib
import importlib
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer_names
from sklearn.pipeline import Pipeline

from foldpar.cli.names import find
from foldpar.cli.problem import Problem, load
from foldpar.internals.catboost import adapt_catboost
from foldpar.internals.sklearn import check_parameters

_WORDS = {"true": True, "false": False, "none": None}


class Model(NamedTuple):
    estimator: Any
    grid: dict[str, list[Any]]
    prefix: str  # what preparation put before the names of its parameters


def prepare(options: Any) -> tuple[Problem, dict[str, Model], Any]:
    """The problem, the models by name, and `scoring`."""
    metrics = [find(each, get_scorer_names(), "metric") for each in options.metrics or ()]
    estimators = _named([_load(each) for each in options.models or ()])
    kinds = {is_classifier(each) for each in estimators.values()}
    if len(kinds) > 1:
        raise ValueError("Cannot compare classifiers with regressors.")
    problem = load(options, next(iter(kinds), None))
    estimators = estimators or _named([_default(problem.has_classes)])
    known = dict.fromkeys(name for each in estimators.values() for name in each.get_params())
    params = {
        find(name, known, "parameter"): literal(text)
        for name, text in name_value_pairs(options.params)
    }
    grid = {
        find(name, known, "parameter"): list(map(literal, split_values(text)))
        for name, text in name_value_pairs(options.grids)
    }
    models = {
        name: _configured(each, params, grid, problem, options.random_state)
        for name, each in estimators.items()
    }
    if any(each.prefix for each in models.values()):
        problem.notes.append("Columns are encoded, and gaps handled, inside each fold.")
    problem.notes.append(f"Seed: {options.random_state}.")
    return problem, models, list(dict.fromkeys(metrics)) or None


def _default(has_classes: bool) -> tuple[str, Any]:
    role = "Classifier" if has_classes else "Regressor"
    return _load(f"sklearn.ensemble.HistGradientBoosting{role}")


def _load(reference: str) -> tuple[str, Any]:
    place, _, name = reference.rpartition(":" if ":" in reference else ".")
    if not place:
        raise ValueError(
            f"--model needs a full name, such as sklearn.svm.SVC or models.py:build; got {name!r}."
        )
    path = Path(place).expanduser()
    if place.endswith(".py") and not path.is_file():
        raise ValueError(f"There is no file {place!r}.")
    try:
        module = _import_file(path) if place.endswith(".py") else _import_module(place)
    except Exception as error:
        raise ValueError(f"Cannot import {place}: {type(error).__name__}: {error}") from None
    name = find(name, [each for each in dir(module) if each[0] != "_"], f"name in {place} like")
    found = getattr(module, name)
    adapt_catboost()
    try:
        estimator = found() if isinstance(found, type) or not hasattr(found, "fit") else found
        clone(estimator)
    except Exception as error:
        raise ValueError(f"{reference} does not give a scikit-learn estimator: {error}") from None
    return name, estimator


def _import_module(name: str) -> Any:
    sys.path.append(str(Path.cwd()))  # last: a file here must not shadow a library
    return importlib.import_module(name)


def _import_file(path: Path) -> Any:
    from importlib.util import module_from_spec, spec_from_file_location

    sys.path.append(str(path.resolve().parent))  # for the helpers beside it
    name = re.sub(r"\W", "_", path.stem)
    name += "_of_user" * (name in sys.modules)
    spec: Any = spec_from_file_location(name, path.resolve())
    module = sys.modules[name] = module_from_spec(spec)
    exec(compile(path.read_bytes(), spec.origin, "exec", dont_inherit=True), vars(module))
    return module


def _named(loaded: list[tuple[str, Any]]) -> dict[str, Any]:
    counts = Counter(name for name, _ in loaded)
    return {
        name if counts[name] == 1 else f"{name} {number}": estimator
        for number, (name, estimator) in enumerate(loaded, 1)
    }


def name_value_pairs(texts: list[str] | None) -> list[tuple[str, str]]:
    for text in texts or ():
        if not text.partition("=")[2].strip():
            raise ValueError(f"Expected NAME=VALUE; got {text!r}.")
    return [text.partition("=")[::2] for text in texts or ()]


def literal(text: str) -> Any:
    """A number, None, a tuple and the like; anything else stays text. Nothing is evaluated."""
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text.strip())
    return _WORDS.get(text.strip().lower(), text.strip())


def split_values(text: str) -> list[str]:
    """What lies between the commas that are outside brackets and quotes."""
    values, depth, start = [], 0, 0
    for mark in re.finditer(r"""'[^']*'|"[^"]*"|[][(){},]""", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark[0] == "," and depth == 0:
            values.append(text[start : mark.start()])
            start = mark.end()
    return [each.strip() for each in (*values, text[start:]) if each.strip()]


def _weighs_classes(name: str, value: Any) -> bool:
    return name.endswith("class_weight") and isinstance(value, dict)


class _ClassWeights(dict[int, Any]):
    """By the numbers that the model sees. It prints as the user wrote it."""

    written = ""

    def __repr__(self) -> str:
        return self.written


def _in_codes(name: str, value: Any, problem: Problem) -> Any:
    if problem.labels is None or not _weighs_classes(name, value):
        return value
    labels = [str(each) for each in problem.labels]
    weights = _ClassWeights(
        {labels.index(find(str(k), labels, "class")): v for k, v in value.items()}
    )
    weights.written = repr(value)
    return weights


def _configured(
    estimator: Any, params: dict[str, Any], grid: dict[str, list[Any]], problem: Problem, seed: int
) -> Model:
    own = estimator.get_params()
    unseeded = [
        name for name, value in own.items() if name.endswith("random_state") and value is None
    ]
    changes = dict.fromkeys(unseeded, seed) | {k: v for k, v in params.items() if k in own}
    if type(estimator).__module__.startswith("lightgbm") and "verbosity" not in own:
        changes = {"verbose": own.get("verbose", -1)} | changes  # it logs every tree
    weights = {name: value for name, value in own.items() if _weighs_classes(name, value)}
    changes = {name: _in_codes(name, value, problem) for name, value in (weights | changes).items()}
    estimator = clone(estimator).set_params(**changes)
    grid = {k: [_in_codes(k, each, problem) for each in v] for k, v in grid.items() if k in own}
    for change in [{}, *({name: each} for name, values in grid.items() for each in values)]:
        if hasattr(estimator, "_parameter_constraints"):
            check_parameters(clone(estimator).set_params(**change))
    if problem.is_clean or isinstance(estimator, Pipeline):  # a pipeline prepares its own input
        return Model(estimator, grid, "")
    from skrub import tabular_pipeline

    pipeline = tabular_pipeline(estimator)
    steps = pipeline[:-1].get_params()
    pipeline.set_params(**{name: seed for name in steps if name.endswith("random_state")})
    prefix = f"{pipeline.steps[-1][0]}__"
    return Model(pipeline, {prefix + name: values for name, values in grid.items()}, prefix)
