"""Fit each distinct pipeline prefix once, depth first, so that one branch is held at a time."""

from __future__ import annotations

import contextlib
import functools
import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foldpar.generators import (
    States,
    generator_states,
    generators_mark,
    restore_generators,
    seed_generators,
)
from foldpar.isolation.copying import private_copy
from foldpar.records import FIT_ERRORS
from foldpar.tasks.data import Table
from foldpar.tasks.scoring import Answers
from foldpar.tasks.sharing.plan import Chain, Family, families, tails
from foldpar.tasks.sharing.rule import Inputs, Reading, Rule, Spec, fits_in_memory


@dataclass
class Fitted:
    """A candidate's steps, or the error that its own fit raised."""

    candidate: int = -1
    steps: list[tuple[str | None, Any]] = field(default_factory=list)
    seconds: float = 0.0
    answers: dict[str, Answers] = field(default_factory=dict)
    error: BaseException | None = None

    def then(self, name: str | None, reading: Reading) -> Fitted:
        steps = [*self.steps, (name, reading.model)]
        return replace(self, steps=steps, seconds=self.seconds + reading.seconds)


class _Unshareable(Exception):
    """A step would not behave as it does in a plain fit."""


class Walk:
    """Fits a group of candidates on one fold. Those that it does not yield must run alone."""

    def __init__(
        self, seed: int, by_answers: bool, scores_training: bool, *, asked_repeatedly: bool
    ) -> None:
        self._scores_training = scores_training
        self._seed = seed
        self._by_answers = by_answers
        self._asked_repeatedly = asked_repeatedly
        self._fits = 0

    def fit(self, chains: dict[int, Chain], inputs: Inputs) -> Iterator[Fitted]:
        chain = next(iter(chains.values()))
        names = {name for name, _ in chain}
        if None not in names and any(k.partition("__")[0] not in names for k in inputs.fit_params):
            return
        if fits_in_memory(len(chain) * getattr(inputs.X.values, "nbytes", 0)):
            seed_generators(self._seed)
            yield from self._descend(chains, inputs, generator_states(), Fitted())

    def saved_by(self, fitted: Fitted) -> int:
        """Fits that this candidate would have needed alone, less those made since the last."""
        made, self._fits = self._fits, 0
        return len(fitted.steps) - made

    def _descend(
        self, chains: dict[int, Chain], inputs: Inputs, states: States, above: Fitted
    ) -> Iterator[Fitted]:
        for family in families(chains, by_answers=self._by_answers):
            name = chains[family.variants[0][0]][0].name
            own = inputs._replace(fit_params=_params_of(name, inputs.fit_params))
            specs = [chains[variant[0]][0].spec for variant in family.variants]
            for reading, after in self._readings(family, specs, own, states):
                candidates = family.variants[reading.position]
                path = above.then(name, reading)
                if isinstance(after, BaseException):
                    if len(candidates) == 1:  # else it was a shared fit, and they run alone
                        yield replace(path, candidate=candidates[0], error=after)
                elif family.is_last:
                    answers = _answers(reading, inputs)
                    yield replace(path, candidate=candidates[0], answers=answers)
                elif (outputs := self._outputs(reading, inputs)) is not None:
                    yield from self._descend(tails(chains, candidates), outputs, after, path)
                    del outputs
                del reading, path

    def _readings(
        self, family: Family, specs: list[Spec], inputs: Inputs, states: States
    ) -> Iterator[tuple[Reading, States | BaseException]]:
        """Each spec's fit, with the generators as it left them, or with what it raised."""
        left = dict(enumerate(specs))
        if family.rule and len(specs) > 1 and set(inputs.fit_params) <= family.rule.fit_params:
            restore_generators(states)
            after = None
            for reading in _until_it_fails(family.rule, specs, inputs):
                if after is None:
                    after = generator_states()
                    self._fits += 1
                del left[reading.position]
                yield reading, after
        for position, spec in left.items():
            model = spec.build()
            restore_generators(states)
            self._fits += 1
            with contextlib.suppress(_Unshareable):
                yield self._fit_plainly(position, model, inputs, family.is_last)

    def _fit_plainly(
        self, position: int, model: Any, inputs: Inputs, is_last: bool
    ) -> tuple[Reading, States | BaseException]:
        started = time.perf_counter()
        X, y, params = inputs.X.copy(), inputs.y.copy(), private_copy(inputs.fit_params)
        output = None
        try:
            if is_last:
                model.fit(X, y, **params)
            elif hasattr(model, "fit_transform"):
                output = model.fit_transform(X, y, **params)
            else:
                output = model.fit(X, y, **params).transform(X)
        except FIT_ERRORS as error:
            return Reading(position, model, time.perf_counter() - started), error
        seconds = time.perf_counter() - started
        # Alone, later steps would see what this one wrote into y, and the scorer what it did to X.
        wrote_to_y = not is_last and not _equal(y, inputs.y.values)
        if wrote_to_y or (self._scores_training and not _equal(X, inputs.X.values)):
            raise _Unshareable
        return Reading(position, model, seconds, output), {} if is_last else generator_states()

    def _outputs(self, reading: Reading, inputs: Inputs) -> Inputs | None:
        """The fold as the next step sees it, or None if that cannot be shared."""
        if not fits_in_memory(getattr(reading.output, "nbytes", 0)):
            return None
        with contextlib.suppress(*FIT_ERRORS):
            mark = generators_mark()
            queries = {k: self._transform(reading.model, X) for k, X in inputs.queries.items()}
            # A step that draws random numbers as it transforms must do so at each prediction.
            if generators_mark() == mark:
                return inputs._replace(X=Table(reading.output), queries=queries)
        return None

    def _transform(self, step: Any, X: Table) -> Table:
        given = X.copy()
        output = step.transform(given)
        if self._asked_repeatedly and not _equal(given, X.values):
            raise _Unshareable  # in place: a second prediction would see other rows
        return Table(output)


def _until_it_fails(rule: Rule, specs: list[Spec], inputs: Inputs) -> Iterator[Reading]:
    with contextlib.suppress(*FIT_ERRORS):  # the plain fits will show whose fault it is
        yield from rule.read(specs, inputs)


def _answers(reading: Reading, inputs: Inputs) -> dict[str, Answers]:
    if reading.respond is None:
        return {part: Answers(reading.model, X.copy()) for part, X in inputs.queries.items()}
    return {
        part: Answers(reading.model, X.values, functools.partial(reading.respond, part))
        for part, X in inputs.queries.items()
    }


def _params_of(step: str | None, params: dict[str, Any]) -> dict[str, Any]:
    if step is None:
        return params
    prefix = f"{step}__"
    return {key.removeprefix(prefix): v for key, v in params.items() if key.startswith(prefix)}


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and not first.dtype.hasobject:
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    if hasattr(first, "equals"):
        return bool(first.equals(second))
    if hasattr(first, "nnz"):
        return bool((first != second).nnz == 0)
    try:
        return pickle.dumps(first) == pickle.dumps(second)
    except Exception:
        return False
