"""Which candidates have work in common. The caller decides it once, for all folds."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from foldpar import wording
from foldpar.project.patches import patched_methods
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import Declined, Rule
from foldpar.sharing.rules.boosters import LightGBMRule, XGBoostRule
from foldpar.sharing.rules.branches import BranchRule
from foldpar.sharing.rules.ensembles import EnsembleRule
from foldpar.sharing.rules.histogram import HistogramRule
from foldpar.sharing.rules.iterative import IterativeRule
from foldpar.sharing.rules.neighbours import NeighboursRule
from foldpar.sharing.rules.pca import PCARule
from foldpar.sharing.rules.repeats import RepeatRule
from foldpar.sharing.rules.ridge import RidgeRule
from foldpar.sharing.rules.selectors import SelectorRule
from foldpar.sharing.rules.svm import SVMRule
from foldpar.sharing.rules.text import TextRule
from foldpar.sharing.rules.trees import TreeRule
from foldpar.sharing.rules.wrappers import WrapperRule
from foldpar.sharing.steps import PipelineStep, steps_of
from foldpar.tasks.recipe import Bundle, Chunks
from foldpar.tasks.scoring import Questions
from foldpar.tasks.seeding import Salts
from foldpar.types import Params

# A candidate gets the first that does not decline it.
RULES: tuple[Rule, ...] = (
    *(SelectorRule(), PCARule(), TextRule(), BranchRule()),
    *(TreeRule(), EnsembleRule(), HistogramRule(), LightGBMRule(), XGBoostRule()),
    *(NeighboursRule(), RidgeRule(), SVMRule(), IterativeRule(), WrapperRule(), RepeatRule()),
)
STRICT_VARIABLE = "FOLDPAR_STRICT_SHARING"  # if set, a fault in a rule ends the call
_NEEDS_MODELS = "the scorer or the call needs each fitted model, and not just its predictions"


class Variant(NamedTuple):
    """One distinct step, with the candidates that have it and what follows it."""

    candidates: tuple[int, ...]
    children: tuple[Node, ...]
    skipping: Params  # turns off work that no scorer reads
    basis: Hashable  # if its fit is equivalent, and not exact


class Node(NamedTuple):
    """Variants of one step that a rule prepares for together. Without a rule, there is one."""

    title: str
    rule: Rule | None
    families: tuple[tuple[Variant, ...], ...]

    @property
    def variants(self) -> list[Variant]:
        return [each for family in self.families for each in family]

    @property
    def candidates(self) -> tuple[int, ...]:
        return tuple(each for variant in self.variants for each in variant.candidates)

    def only(self, chosen: Collection[int]) -> Node:
        def narrowed(variant: Variant) -> Variant:
            kept = tuple(each for each in variant.candidates if each in chosen)
            children = (each.only(chosen) for each in variant.children if kept)
            return Variant(kept, tuple(each for each in children if each.families), *variant[2:])

        families = (tuple(v for v in map(narrowed, each) if v.candidates) for each in self.families)
        return self._replace(families=tuple(filter(None, families)))

    def chunks(self) -> Chunks:
        """In an order in which neighbours share the most."""
        if self.variants[0].children:
            return tuple(c for v in self.variants for each in v.children for c in each.chunks())
        if self.rule is None or self.rule.chunk == "variant":
            return tuple(each.candidates for each in self.variants)
        if self.rule.chunk == "family":
            return tuple(sum((v.candidates for v in each), ()) for each in self.families)
        return (self.candidates,)

    def lines(self) -> Iterator[str]:
        how = f", by {type(self.rule).__name__}" * (len(self.variants) > 1)
        if not self.variants[0].children:
            families = (
                " ".join("=".join(map(str, v.candidates)) for v in f) for f in self.families
            )
            yield f"{self.title}{how}: {' | '.join(families)}"
            return
        yield self.title + how
        for variant in self.variants:
            inner = (line for child in variant.children for line in child.lines())
            yield from (f"{'  ' if number else '- '}{line}" for number, line in enumerate(inner))


class _Place(NamedTuple):
    """Where a candidate's step belongs."""

    candidate: int
    step: Candidate  # in its canonical form
    skipping: Params
    rule: Rule | None  # for the later stages
    node: Hashable
    kin: Hashable = None
    family: Hashable = None
    variant: Hashable = None


class SharingTree:
    """Prints as its steps. Candidates that are one model are joined by "=", families by "|".

    `questions` is None if each fitted model is needed.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        questions: Questions | None,
        salts: Sequence[Salts] = (),
        *,
        is_equivalent: bool = False,
    ) -> None:
        self.is_strict = bool(os.environ.get(STRICT_VARIABLE))
        self.questions, self.is_equivalent = questions, is_equivalent
        self.reasons: dict[str, None] = {}  # why not more is shared
        self.bases: dict[int, Hashable] = {}  # of the candidates whose fits are only equivalent
        self._salts = salts or [{}] * len(candidates)
        self.threaded: set[int] = set()  # those whose rule can use several cores
        self._gain_alone: set[int] = set()
        steps = dict(enumerate(map(steps_of, candidates, self._salts)))
        self._roots = self._nodes(steps, 0)
        self._root_of = {c: n for n, root in enumerate(self._roots) for c in root.candidates}

    def __str__(self) -> str:
        shared = (root for root in self._roots if len(root.candidates) > 1)
        return "\n".join(line for root in shared for line in root.lines())

    def bundles(self) -> list[Bundle]:
        return sorted(root.chunks() for root in self._roots)

    def serves(self, chosen: Collection[int]) -> bool:
        """Whether these candidates are to be fitted through it."""
        is_special = any(each in self.bases or each in self._gain_alone for each in chosen)
        return is_special or len(chosen) > 1

    def nodes_of(self, chosen: Collection[int]) -> list[Node]:
        roots = dict.fromkeys(self._root_of[each] for each in chosen)
        return [self._roots[each].only(chosen) for each in roots]

    def _nodes(self, steps: dict[int, list[PipelineStep]], depth: int) -> tuple[Node, ...]:
        rules: dict[Hashable, list[Rule]] = {}
        nodes: dict[Hashable, list[_Place]] = {}
        for index, own in steps.items():
            (name, step, _), is_last = own[depth], len(own) == depth + 1
            kind = id(step.base), is_last, name in self._salts[index]
            if kind not in rules:
                rules[kind] = self._rules_for(step, *kind[1:], has_company=len(steps) > 1)
            place = self._place(index, step, rules[kind], is_last)
            nodes.setdefault((name, is_last, place.node), []).append(place)
        found = tuple(self._node(places, steps, depth) for places in nodes.values())
        self._explain_singles(found, steps, depth)
        return found

    def _node(self, places: list[_Place], steps: dict[int, list[PipelineStep]], depth: int) -> Node:
        rule, (name, step, _) = places[0].rule, steps[places[0].candidate][depth]
        families: dict[Hashable, list[Variant]] = {}
        for kin in _grouped(places, "kin"):
            variants = _grouped(kin, "variant")
            variants.sort(key=lambda each: rule.rank(each[0].step) if rule else ())
            bases = rule.bases([e[0].step for e in variants]) if rule and self.is_equivalent else []
            for (first, *others), basis in itertools.zip_longest(variants, bases):
                indices = tuple(each.candidate for each in (first, *others))
                longer = {each: steps[each] for each in indices if len(steps[each]) > depth + 1}
                children = self._nodes(longer, depth + 1) if longer else ()
                self.bases |= dict.fromkeys(indices, basis) if basis else {}
                is_threaded = len(self._salts) > 1 and rule and rule.is_threaded(first.step)
                self.threaded.update(indices if is_threaded else ())
                self._gain_alone.update(indices if is_threaded or first.skipping else ())
                variant = Variant(indices, children, first.skipping, basis)
                # Those that are derived from one fit are never divided.
                families.setdefault((first.kin, basis) if basis else first.family, []).append(
                    variant
                )
        title = step.name if name is None else f"{name} ({step.name})"
        return Node(title, rule, tuple(map(tuple, families.values())))

    def _rules_for(
        self, step: Candidate, is_last: bool, is_own: bool, *, has_company: bool
    ) -> list[Rule]:
        rules = [each for each in RULES if each.transforms != is_last and each.applies_to(step)]
        reason = None
        if not rules:
            reason = "there is no rule for it" if is_last else None
        elif patched := patched_methods(type(step.base)):
            reason = f"its method {next(iter(patched))} has been replaced"
        elif is_own and not rules[0].takes_own_parts:
            reason = "it holds an estimator of yours, which has a seed of its own"
        if reason and has_company:
            self.reasons[f"{step.name}: {reason}"] = None
        return [] if reason else rules

    def _place(self, index: int, step: Candidate, rules: list[Rule], is_last: bool) -> _Place:
        if not rules:  # an unknown model is never handed to two candidates: it may change
            return _Place(index, step, {}, None, index if is_last else step.key())
        skipping = {}
        if step.is_valid:  # a value that has no effect may still be refused
            if self.questions is not None:
                skipping = rules[0].skipping(step, self.questions)
            step = rules[0].canonical(step.changed(**skipping))
        reasons = []
        for rule in rules:
            try:
                if self.questions is None and not rule.gives_models:
                    raise Declined(_NEEDS_MODELS)
                rule.check(step)
            except Declined as declined:
                reasons.append(f"{step.name}: {declined}")
            else:
                keys = (rule, step.key(rule.shares)), rule.kin(step), step.key(rule.varies)
                return _Place(index, step, skipping, rule, *keys, step.key())
        self.reasons[reasons[0]] = None
        return _Place(index, step, skipping, None, step.key())

    def _explain_singles(
        self, nodes: Sequence[Node], steps: dict[int, list[PipelineStep]], depth: int
    ) -> None:
        singles = [e for e in nodes if e.rule and not e.rule.transforms and len(e.candidates) == 1]
        if len(singles) > 1 and (rule := singles[0].rule):
            step = steps[singles[0].candidates[0]][depth].estimator
            if apart := [each for each in step.changes if each not in rule.shares]:
                names = wording.listed(apart, 9)
                self.reasons[f"{step.name}: candidates that differ in {names} share no fit"] = None
        if depth == 0 and len(nodes) == len(steps) > 1 and not self.reasons:
            self.reasons["the candidates differ from their first step on"] = None


def _grouped(places: list[_Place], field: str) -> list[list[_Place]]:
    groups: dict[Hashable, list[_Place]] = {}
    for each in places:
        groups.setdefault(getattr(each, field), []).append(each)
    return list(groups.values())
