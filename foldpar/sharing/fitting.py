"""Fit a sharing tree on one fold, depth first, so that one branch is held at a time."""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from foldpar.isolation.copying import private_copy, reachable
from foldpar.randomness import (
    States,
    generator_states,
    generators_mark,
    restore_generators,
    seed_generators,
)
from foldpar.records import FIT_ERRORS
from foldpar.sharing.candidate import Candidate, PipelineStep, steps_of
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    guarded,
    require,
    require_memory,
)
from foldpar.sharing.tree import Node, SharingTree, Variant
from foldpar.tasks.data import FoldData, Table
from foldpar.tasks.recipe import Decline
from foldpar.tasks.scoring import Responses
from foldpar.tasks.seeding import Salts, own_seed, seeded_apart


@dataclass(frozen=True)
class Fitted:
    """A candidate's steps, or the error that its own fit raised."""

    candidate: int = -1
    steps: tuple[tuple[str | None, Any], ...] = ()
    seconds: float = 0.0
    responses: dict[str, Responses] = field(default_factory=dict)
    error: BaseException | None = None

    def then(self, name: str | None, fit: SharedFit) -> Fitted:
        return Fitted(steps=(*self.steps, (name, fit.model)), seconds=self.seconds + fit.seconds)

    def assembled(self, candidate: Candidate) -> Any:
        """The fitted pipeline, with its own copy of each shared step."""
        *shared, (last, model) = self.steps
        if last is None:
            return model
        fitted = {name: copy.deepcopy(step) for name, step in shared} | {last: model}
        pipeline = candidate.build()
        pipeline.steps = [(name, fitted.get(name, step)) for name, step in pipeline.steps]
        return pipeline


class _Done(NamedTuple):
    variant: Variant
    fit: SharedFit
    after: States | BaseException  # the generators as the fit left them, or what it raised


class TreeFitter:
    """Candidates that it neither fits nor hands back must run alone."""

    def __init__(
        self,
        tree: SharingTree,
        fold: FoldData,
        salts: Sequence[Salts],
        scores_training: bool,
        *,
        asked_repeatedly: bool,
    ) -> None:
        self._tree, self._fold, self._salts = tree, fold, salts
        self._scores_training, self._asked_repeatedly = scores_training, asked_repeatedly
        self._n_fits = 0

    def fit(self, candidates: dict[int, Candidate], inputs: Inputs) -> Iterator[Fitted | Decline]:
        self._steps = {index: steps_of(each) for index, each in candidates.items()}
        names = [each.name for each in next(iter(self._steps.values()))]
        try:
            for step, _, name in (
                k.partition("__") for k in inputs.fit_params if None not in names
            ):
                # A pipeline sends validation rows through its steps.
                require(step in names and name != "X_val", f"the fit parameter {step}__{name}")
            require_memory(len(names) * inputs.X.nbytes, inputs.n_workers)
        except Declined as declined:
            yield self._leave(tuple(candidates), str(declined))
            return
        seed_generators(self._fold.seed)
        yield from self._descend(
            self._tree.node_of(candidates), inputs, generator_states(), Fitted()
        )

    def saved_by(self, fitted: Fitted) -> int:
        """Fits that this candidate would have needed alone, less those made since the last."""
        made, self._n_fits = self._n_fits, 0
        return len(fitted.steps) - made

    def _leave(self, candidates: tuple[int, ...], reason: str) -> Decline:
        return Decline(candidates, reason, self._fold.room.may_hand_back and len(candidates) > 1)

    def _step(self, variant: Variant, above: Fitted) -> PipelineStep:
        return self._steps[variant.candidates[0]][len(above.steps)]

    def _descend(
        self, node: Node, inputs: Inputs, states: States, above: Fitted
    ) -> Iterator[Fitted | Decline]:
        name, step = self._step(node.variants[0], above)
        own = inputs._replace(fit_params=_params_of(name, inputs.fit_params))
        for done in self._fit_node(node, own, states, above):
            if isinstance(done, Decline):
                yield done._replace(reason=f"{step.name}: {done.reason}")
                continue
            (variant, fit, after), path = done, above.then(name, done.fit)
            if isinstance(after, BaseException) and len(variant.candidates) == 1:
                yield replace(path, candidate=variant.candidates[0], error=after)
            elif isinstance(after, BaseException):
                yield self._leave(variant.candidates, f"{step.name}: a shared fit raised")
            elif not variant.children:
                for each in variant.candidates:
                    yield replace(path, candidate=each, responses=_responses(fit, inputs))
            else:
                yield from self._descend_from(variant, fit, inputs, after, path)
            del done, fit, path

    def _descend_from(
        self, variant: Variant, fit: SharedFit, inputs: Inputs, states: States, path: Fitted
    ) -> Iterator[Fitted | Decline]:
        try:
            outputs = self._outputs(fit, inputs)
        except Declined as declined:
            yield self._leave(variant.candidates, f"{type(fit.model).__name__}: {declined}")
            return
        for child in variant.children:
            yield from self._descend(child, outputs, states, path)

    def _fit_node(
        self, node: Node, inputs: Inputs, states: States, above: Fitted
    ) -> Iterator[_Done | Decline]:
        left, reason = {each.candidates: each for each in node.variants}, None
        if node.rule and len(left) > 1:
            work = self._fit_by_rule(node.rule, node, inputs, states, above)
            for done in guarded(work, is_strict=self._tree.is_strict):
                if isinstance(done, Declined):
                    reason = str(done)
                else:
                    del left[done.variant.candidates]
                    yield done
        if reason and left:
            yield Decline(sum(left, ()), reason)
        seconds = 0.0  # of the latest plain fit
        for key, variant in list(left.items()):
            # Elsewhere the steps above must be fitted again, which has to be worth it.
            is_worth_it = seconds * len(left) >= 2 * above.seconds
            if reason and is_worth_it and len(left) > 1 and self._fold.room.may_hand_back:
                yield self._leave(sum(left, ()), reason)
                return
            del left[key]
            try:
                done = self._fit_plainly(variant, inputs, states, above)
            except Declined as declined:
                yield self._leave(variant.candidates, str(declined))
            else:
                seconds = done.fit.seconds
                yield done
                del done

    def _fit_by_rule(
        self, rule: Rule, node: Node, inputs: Inputs, states: States, above: Fitted
    ) -> Iterator[_Done | Declined]:
        unknown = sorted(inputs.fit_params.keys() - rule.fit_params)
        require(not unknown, f"the fit parameter {', '.join(unknown)}")
        started, has_counted = time.perf_counter(), False
        prepared = rule.prepare([self._step(v, above).estimator for v in node.variants], inputs)
        preparing = 0.0 if prepared is None else time.perf_counter() - started
        for family in node.families:
            restore_generators(states)
            candidates, after = [self._step(each, above).estimator for each in family], None
            work = rule.fit(candidates, inputs, prepared)
            for fit in guarded(work, is_strict=self._tree.is_strict):
                if isinstance(fit, Declined):
                    yield fit
                    continue
                after = after or (generator_states() if rule.transforms else states)
                self._n_fits += not has_counted
                has_counted = True
                yield _Done(
                    family[fit.position], fit._replace(seconds=fit.seconds + preparing), after
                )

    def _fit_plainly(
        self, variant: Variant, inputs: Inputs, states: States, above: Fitted
    ) -> _Done:
        (name, step), is_last = self._step(variant, above), not variant.children
        model, output = step.build(), None
        restore_generators(states)
        self._n_fits += 1
        started = time.perf_counter()
        X, y, params = inputs.X.copy(), inputs.y.copy(), private_copy(inputs.fit_params)
        try:
            with self._seeded(model, name, variant):
                if is_last:
                    model.fit(X, y, **params)
                elif hasattr(model, "fit_transform"):
                    output = model.fit_transform(X, y, **params)
                else:
                    output = model.fit(X, y, **params).transform(X)
        except FIT_ERRORS as error:
            return _Done(variant, SharedFit(0, model, time.perf_counter() - started), error)
        fit = SharedFit(0, model, time.perf_counter() - started, output)
        # Alone, later steps would see what this one wrote into y, and the scorer what it did to X.
        require(is_last or _equal(y, inputs.y.values), "it writes into y")
        require(not self._scores_training or _equal(X, inputs.X.values), "it writes into X")
        return _Done(variant, fit, {} if is_last else generator_states())

    def _seeded(
        self, model: Any, name: str | None, variant: Variant
    ) -> AbstractContextManager[None]:
        salt = self._salts[variant.candidates[0]].get(name) if self._salts else None
        if salt is None:
            return contextlib.nullcontext()
        seed = own_seed(self._fold.seed, self._fold.split.n_train, salt)
        return seeded_apart(model, seed, is_last=not variant.children)

    def _outputs(self, fit: SharedFit, inputs: Inputs) -> Inputs:
        """The fold as the next step sees it."""
        output = Table(fit.output)
        require_memory(output.nbytes, inputs.n_workers)
        own = _generators_in(fit.model) if self._asked_repeatedly else []
        before = generators_mark(), pickle.dumps(own)
        with estimators_code():
            queries = {part: self._transform(fit.model, X) for part, X in inputs.queries.items()}
        # Alone, it would draw anew for each prediction.
        is_steady = (generators_mark(), pickle.dumps(own)) == before
        require(is_steady, "it draws random numbers as it transforms")
        return inputs._replace(X=output, queries=queries)

    def _transform(self, step: Any, X: Table) -> Table:
        given = X.copy()
        output = step.transform(given)
        # A second prediction would see other rows.
        require(not self._asked_repeatedly or _equal(given, X.values), "it writes into X")
        return Table(output)


def _generators_in(step: object) -> list[Any]:
    kinds = np.random.RandomState | np.random.Generator | random.Random
    found = (each for each in reachable([step]) if type(each) is not random.SystemRandom)
    return [e for e in found if isinstance(e, kinds) or type(e).__name__ == "Generator"]


def _responses(fit: SharedFit, inputs: Inputs) -> dict[str, Responses]:
    if fit.respond is None:
        return {part: Responses(fit.model, X.copy()) for part, X in inputs.queries.items()}
    return {
        part: Responses(fit.model, X.values, functools.partial(fit.respond, part))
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
