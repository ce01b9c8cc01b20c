"""Fit a sharing tree on one fold, depth first, so that one branch is held at a time."""

from __future__ import annotations

import contextlib
import copy
import functools
import pickle
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from foldpar.isolation.copying import private_copy
from foldpar.randomness import (
    States,
    generator_states,
    generators_mark,
    restore_generators,
    seed_generators,
)
from foldpar.records import FIT_ERRORS
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    InnerFits,
    Inputs,
    Rule,
    SharedFit,
    estimators_code,
    generators_in,
    guarded,
    require,
    require_memory,
)
from foldpar.sharing.steps import PipelineStep, params_by_step, params_of, steps_of
from foldpar.sharing.tree import Node, SharingTree, Variant
from foldpar.tasks.data import FoldData, Table
from foldpar.tasks.recipe import Decline
from foldpar.tasks.scoring import Responses
from foldpar.tasks.seeding import Salts, own_seed, seeded_apart
from foldpar.tasks.threads import using_threads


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
        fitted = {str(name): copy.deepcopy(step) for name, step in shared} | {last: model}
        return candidate.build().set_params(**fitted)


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
        """From the generators as they are."""
        self._steps = {
            index: steps_of(each, self._salts[index] if self._salts else ())
            for index, each in candidates.items()
        }
        try:
            params = params_by_step(candidates, self._steps, inputs.fit_params)
            require_memory(max(map(len, self._steps.values())) * inputs.X.nbytes, inputs.n_workers)
        except Declined as declined:
            yield self._leave(tuple(candidates), str(declined))
            return
        inputs = inputs._replace(fit_params=params, fit_inner=self._inner)
        states = generator_states()
        for node in self._tree.nodes_of(candidates):
            yield from self._descend(node, inputs, states, Fitted())

    def _inner(self, candidates: list[Candidate], inputs: Inputs) -> InnerFits:
        fold = replace(self._fold, room=self._fold.room._replace(may_hand_back=False))
        tree = SharingTree(candidates, inputs.questions)
        fitter = TreeFitter(tree, fold, (), self._scores_training, asked_repeatedly=True)
        for each in fitter.fit(dict(enumerate(candidates)), inputs):
            if isinstance(each, Fitted) and each.error is None:
                yield each.candidate, each.seconds, each.responses

    def saved_by(self, fitted: Fitted) -> int:
        """Fits that this candidate would have needed alone, less those made since the last."""
        made, self._n_fits = self._n_fits, 0
        return len(fitted.steps) - made

    def _leave(self, candidates: tuple[int, ...], reason: str) -> Decline:
        return Decline(candidates, reason, self._fold.room.may_hand_back and len(candidates) > 1)

    def _step(self, variant: Variant, above: Fitted) -> PipelineStep:
        name, step, resamples = self._steps[variant.candidates[0]][len(above.steps)]
        step = Candidate(step.base, step.changes | variant.skipping, variant.basis)
        return PipelineStep(name, step, resamples)

    def _descend(
        self, node: Node, inputs: Inputs, states: States, above: Fitted
    ) -> Iterator[Fitted | Decline]:
        name, step, resamples = self._step(node.variants[0], above)
        own = inputs._replace(fit_params=params_of(name, inputs.fit_params))
        for done in self._fit_node(node, own, states, above):
            if isinstance(done, Decline):
                yield done._replace(reason=f"{step.name}: {done.reason}")
                continue
            (variant, fit, after), path = done, above.then(name, done.fit)
            if isinstance(after, BaseException) and len(variant.candidates) == 1:
                yield replace(path, candidate=variant.candidates[0], error=after)
            elif isinstance(after, BaseException):
                yield self._leave(variant.candidates, f"{step.name}: a shared fit raised")
            elif variant.children:
                yield from self._descend_from(variant, fit, inputs, after, path, resamples)
            elif self._tree.questions is None and len(variant.candidates) > 1:
                for each in variant.candidates:
                    own_fit = fit._replace(model=self._as_its_own(fit.model, variant, each))
                    yield replace(above.then(name, own_fit), candidate=each)
            else:
                responses = _responses(fit, inputs)
                for each in variant.candidates:
                    yield replace(path, candidate=each, responses=responses)
                del responses
            del done, fit, path

    def _as_its_own(self, model: Any, variant: Variant, candidate: int) -> Any:
        """A copy of the model that several candidates are, with this one's spelling."""
        fitted, own = (self._steps[e][-1].estimator for e in (variant.candidates[0], candidate))
        settings = own.build().get_params()
        differing = [e for e in fitted.changes | own.changes if fitted.get(e) is not own.get(e)]
        spelling = {name: settings[name] for name in differing if name in settings}
        return copy.deepcopy(model).set_params(**spelling)

    def _descend_from(
        self,
        variant: Variant,
        fit: SharedFit,
        inputs: Inputs,
        states: States,
        path: Fitted,
        resamples: bool,
    ) -> Iterator[Fitted | Decline]:
        try:
            if resamples:  # the rows to predict pass it by
                outputs = inputs._replace(X=Table(fit.output[0]), y=Table(fit.output[1]))
            else:
                outputs = self._outputs(fit, inputs)
            require_memory(outputs.X.nbytes, inputs.n_workers)
        except Declined as declined:
            yield self._leave(variant.candidates, f"{type(fit.model).__name__}: {declined}")
            return
        for child in variant.children:
            yield from self._descend(child, outputs, states, path)

    def _fit_node(
        self, node: Node, inputs: Inputs, states: States, above: Fitted
    ) -> Iterator[_Done | Decline]:
        left, reason = {each.candidates: each for each in node.variants}, None
        first = self._step(node.variants[0], above).estimator
        if node.rule and (len(left) > 1 or first.basis or node.rule.is_threaded(first)):
            work = self._fit_by_rule(node.rule, node, inputs, states, above)
            for done in guarded(work, is_strict=self._tree.is_strict):
                if isinstance(done, Declined):
                    reason = str(done)
                else:
                    del left[done.variant.candidates]
                    if done.fit.remark:
                        yield Decline((), done.fit.remark)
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
            if variant.basis and inputs.n_workers:  # alone it may yet get its equivalent fit
                yield self._leave(key, reason or "")
                continue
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
        prepared = rule.prepare([self._step(v, above).estimator for v in node.variants], inputs)
        has_counted = False
        for family in node.families:
            restore_generators(states)
            candidates, after = [self._step(each, above).estimator for each in family], None
            if (seed := self._own_seed(self._step(family[0], above).name, family[0])) is not None:
                seed_generators(seed)
                after = states
            work = rule.fit(candidates, inputs, prepared)
            for fit in guarded(work, is_strict=self._tree.is_strict):
                if isinstance(fit, Declined):
                    yield fit
                    continue
                after = after or (generator_states() if rule.transforms else states)
                self._n_fits += fit.is_new or not has_counted
                has_counted = True
                yield _Done(family[fit.position], fit, after)

    def _fit_plainly(
        self, variant: Variant, inputs: Inputs, states: States, above: Fitted
    ) -> _Done:
        (name, step, resamples), is_last = self._step(variant, above), not variant.children
        model, output = step.build(), None
        restore_generators(states)
        self._n_fits += 1
        started = time.perf_counter()
        X, y, params = inputs.X.copy(), inputs.y.copy(), private_copy(inputs.fit_params)
        try:
            with self._seeded(model, name, variant):
                if is_last:
                    with using_threads(model, inputs.n_threads, self._fold.split.n_train):
                        model.fit(X, y, **params)
                elif resamples:
                    output = model.fit_resample(X, y, **params)
                elif hasattr(model, "fit_transform"):
                    output = model.fit_transform(X, y, **params)
                else:
                    output = model.fit(X, y, **params).transform(X)
        except FIT_ERRORS as error:
            return _Done(variant, SharedFit(0, model, time.perf_counter() - started), error)
        fit = SharedFit(0, model, time.perf_counter() - started, output)
        # Alone, later steps would see what this one wrote into y, and the scorer what it did to X.
        require(is_last or resamples or inputs.y.equals(y), "it writes into y")
        require(not self._scores_training or inputs.X.equals(X), "it writes into X")
        return _Done(variant, fit, {} if is_last else generator_states())

    def _own_seed(self, name: str | None, variant: Variant) -> int | None:
        salt = self._salts[variant.candidates[0]].get(name) if self._salts else None
        return None if salt is None else own_seed(self._fold.seed, self._fold.split.n_train, salt)

    def _seeded(
        self, model: Any, name: str | None, variant: Variant
    ) -> AbstractContextManager[None]:
        if (seed := self._own_seed(name, variant)) is None:
            return contextlib.nullcontext()
        return seeded_apart(model, seed, is_last=not variant.children)

    def _outputs(self, fit: SharedFit, inputs: Inputs) -> Inputs:
        """The fold as the next step sees it."""
        own = generators_in(fit.model) if self._asked_repeatedly else []
        before = generators_mark(), pickle.dumps(own)
        with estimators_code():
            queries = {part: self._transform(fit, part, X) for part, X in inputs.queries.items()}
        # Alone, it would draw anew for each prediction.
        is_steady = (generators_mark(), pickle.dumps(own)) == before
        require(is_steady, "it draws random numbers as it transforms")
        return inputs._replace(X=Table(fit.output), queries=queries)

    def _transform(self, fit: SharedFit, part: str, X: Table) -> Table:
        if fit.respond:
            return Table(fit.respond(part, "transform"))
        given = X.copy()
        output = fit.model.transform(given)
        # A second prediction would see other rows.
        require(not self._asked_repeatedly or X.equals(given), "it writes into X")
        return Table(output)


def _responses(fit: SharedFit, inputs: Inputs) -> dict[str, Responses]:
    if fit.respond is None:
        return {part: Responses(fit.model, X.copy()) for part, X in inputs.queries.items()}
    return {
        part: Responses(fit.model, X.values, functools.partial(fit.respond, part))
        for part, X in inputs.queries.items()
    }
