"""Optuna's studies, and a search space as a function of the trial."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from foldpar.internals.optuna import forget_study, suggest
from foldpar.types import Params, Space

try:
    import optuna
    from optuna.trial import TrialState as TrialState
except ImportError as error:
    raise ImportError("This search needs Optuna: pip install optuna", name="optuna") from error


def new_study(sign: int, seed: int, like: optuna.Study | None = None) -> optuna.Study:
    """In memory. `like` lends its sampler and pruner, but none of its trials."""
    sampler = copy.deepcopy(like.sampler) if like else optuna.samplers.TPESampler(seed=seed)
    forget_study(sampler)
    pruner = copy.deepcopy(like.pruner) if like else None
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        direction = "maximize" if sign > 0 else "minimize"
        return optuna.create_study(direction=direction, sampler=sampler, pruner=pruner)
    finally:
        optuna.logging.set_verbosity(verbosity)


def sign_of(study: optuna.Study) -> int:
    if not isinstance(study, optuna.Study):
        raise TypeError(f"study must be made by optuna.create_study; got {study!r:.60}.")
    if len(study.directions) > 1:
        raise ValueError("The study has several objectives, and a search decides by one metric.")
    return 1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else -1


def has_own_pruner(study: optuna.Study) -> bool:
    """Every study gets a median pruner, unless it is given another."""
    default = optuna.pruners.MedianPruner()
    return type(study.pruner) is not type(default) or vars(study.pruner) != vars(default)


def as_function(space: Space) -> Callable[[Any], Params]:
    """Of a trial."""
    if callable(space):
        return lambda trial: _checked(space(trial), trial)
    if not isinstance(space, Mapping):
        raise TypeError(
            "The space must be a dict of distributions, or a function that takes a trial and "
            f"returns parameters; got {space!r:.60}."
        )
    drawers = {name: _drawer(name, each) for name, each in space.items()}
    return lambda trial: {name: draw(trial) for name, draw in drawers.items()}


def _checked(params: Any, trial: Any) -> Params:
    if params is not None and not isinstance(params, Mapping):
        raise TypeError(f"The space must return a dict of parameters; it returned {params!r:.60}.")
    return dict(trial.params if params is None else params)


def _drawer(name: str, given: Any) -> Callable[[Any], Any]:
    if isinstance(given, Sequence | np.ndarray) and not isinstance(given, str) and len(given):
        values = [each.item() if isinstance(each, np.generic) else each for each in given]
        if all(isinstance(each, str | int | float | None) for each in values):
            return lambda trial: trial.suggest_categorical(name, values)
        # A study stores only such simple values.
        return lambda trial: values[trial.suggest_categorical(name, range(len(values)))]
    distribution = _distribution(name, given)
    return lambda trial: suggest(trial, name, distribution)


def _distribution(name: str, given: Any) -> Any:
    if isinstance(given, optuna.distributions.BaseDistribution):
        return given
    kind = getattr(getattr(given, "dist", None), "name", None)  # one of SciPy's
    if kind == "randint":
        return optuna.distributions.IntDistribution(*map(int, given.support()))
    if kind in ("uniform", "loguniform", "reciprocal"):
        low, high = map(float, given.support())
        return optuna.distributions.FloatDistribution(low, high, log=kind != "uniform")
    raise ValueError(
        f"The values of {name!r} must be an Optuna distribution, a list, or SciPy's uniform, "
        f"loguniform or randint; got {given!r:.60}."
    )
