"""Which candidates have work in common. The caller decides it once, for all folds."""

from __future__ import annotations

import os
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from foldpar import wording
from foldpar.internals.sklearn import check_parameters
from foldpar.project.patches import patched_methods
from foldpar.sharing.candidate import Candidate, PipelineStep, steps_of
from foldpar.sharing.rule import Declined, Rule
from foldpar.sharing.rules.boosters import BoosterRule
from foldpar.sharing.rules.ensembles import EnsembleRule
from foldpar.sharing.rules.neighbours import NeighboursRule
from foldpar.sharing.rules.pca import PCARule
from foldpar.sharing.rules.ridge import RidgeRule
from foldpar.sharing.rules.selectors import SelectorRule
from foldpar.sharing.rules.svm import SVMRule
from foldpar.tasks.recipe import Bundle, Chunks

RULES: tuple[Rule, ...] = (
    *(SelectorRule(), PCARule(), EnsembleRule(), BoosterRule()),
    *(NeighboursRule(), RidgeRule(), SVMRule()),
)
STRICT_VARIABLE = "FOLDPAR_STRICT_SHARING"  # if set, a fault in a rule ends the call
_NEEDS_MODELS = "the scorer or the call needs each fitted model, and not just its predictions"


class Variant(NamedTuple):
    """One distinct step, with the candidates that have it and what follows it."""

    candidates: tuple[int, ...]
    children: tuple[Node, ...]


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
            return Variant(kept, tuple(each for each in children if each.families))

        families = (tuple(v for v in map(narrowed, each) if v.candidates) for each in self.families)
        return self._replace(families=tuple(filter(None, families)))

    def chunks(self) -> Chunks:
        """In an order in which neighbours share the most."""
        if self.variants[0].children:
            return tuple(c for v in self.variants for each in v.children for c in each.chunks())
        if self.rule is None or self.rule.divisible:
            return tuple(each.candidates for each in self.variants)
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


class SharingTree:
    """Prints as its steps. Candidates that are one model are joined by "=", families by "|"."""

    def __init__(self, candidates: Sequence[Candidate], *, by_responses: bool) -> None:
        self.is_strict = bool(os.environ.get(STRICT_VARIABLE))
        self.reasons: dict[str, None] = {}  # why not more is shared
        self._by_responses, self._n_candidates = by_responses, len(candidates)
        steps = dict(enumerate(map(steps_of, candidates))) if len(candidates) > 1 else {}
        self._roots = [each for each in self._nodes(steps, 0) if len(each.candidates) > 1]
        self._root_of = {c: n for n, root in enumerate(self._roots) for c in root.candidates}

    def __str__(self) -> str:
        return "\n".join(line for root in self._roots for line in root.lines())

    def bundles(self) -> list[Bundle]:
        alone = [((each,),) for each in range(self._n_candidates) if each not in self._root_of]
        return sorted([*alone, *(root.chunks() for root in self._roots)])

    def node_of(self, chosen: Collection[int]) -> Node:
        """For some candidates of one bundle."""
        return self._roots[self._root_of[next(iter(chosen))]].only(chosen)

    def _nodes(self, steps: dict[int, list[PipelineStep]], depth: int) -> tuple[Node, ...]:
        found: dict[
            Hashable, tuple[str, Rule | None, dict[Hashable, dict[Hashable, list[int]]]]
        ] = {}
        rules: dict[int, Rule | None] = {}
        for index, own in steps.items():
            (name, step), is_last = own[depth], len(own) == depth + 1
            if id(step.base) not in rules:
                rules[id(step.base)] = self._rule_for(step, is_last, len(steps) > 1)
            rule, (node, family, variant) = self._keys(index, step, rules[id(step.base)], is_last)
            title = step.name if name is None else f"{name} ({step.name})"
            families = found.setdefault((name, is_last, node), (title, rule, {}))[2]
            families.setdefault(family, {}).setdefault(variant, []).append(index)

        def variant_of(indices: list[int]) -> Variant:
            longer = {each: steps[each] for each in indices if len(steps[each]) > depth + 1}
            return Variant(tuple(indices), self._nodes(longer, depth + 1) if longer else ())

        nodes = tuple(
            Node(
                title,
                rule,
                tuple(tuple(map(variant_of, each.values())) for each in families.values()),
            )
            for title, rule, families in found.values()
        )
        self._explain_singles(nodes, steps, depth)
        return nodes

    def _rule_for(self, step: Candidate, is_last: bool, has_company: bool) -> Rule | None:
        rule = next((r for r in RULES if r.transforms != is_last and r.applies_to(step)), None)
        reason = None
        if rule is None:
            reason = "there is no rule for it" if is_last else None
        elif patched := patched_methods(type(step.base)):
            reason = f"its method {next(iter(patched))} has been replaced"
        elif is_last and not self._by_responses:
            reason = _NEEDS_MODELS
        if reason and has_company:
            self.reasons[f"{step.name}: {reason}"] = None
        return None if reason else rule

    def _keys(
        self, index: int, step: Candidate, rule: Rule | None, is_last: bool
    ) -> tuple[Rule | None, tuple[Hashable, Hashable, Hashable]]:
        """The rule for the later stages, and the keys of the node, the family and the variant."""
        if rule is None:  # an unknown model is never handed to two candidates: it may change
            return None, (index if is_last else step.key(), None, None)
        reduced = rule.canonical(step)
        step = (
            reduced if reduced.changes.keys() != step.changes.keys() and _is_valid(step) else step
        )
        try:
            rule.check(step)
        except Declined as declined:
            self.reasons[f"{step.name}: {declined}"] = None
            return None, (step.key(), None, None)
        return rule, ((rule, step.key(rule.shares)), step.key(rule.varies), step.key())

    def _explain_singles(
        self, nodes: Sequence[Node], steps: dict[int, list[PipelineStep]], depth: int
    ) -> None:
        singles = [e for e in nodes if e.rule and not e.rule.transforms and len(e.candidates) == 1]
        if len(singles) > 1 and (rule := singles[0].rule):
            step = steps[singles[0].candidates[0]][depth].estimator
            shared = wording.listed(
                [each for each in sorted(rule.shares) if hasattr(step.base, each)], 9
            )
            self.reasons[
                f"{step.name}: only candidates that differ just in {shared} share a fit"
            ] = None
        if depth == 0 and len(nodes) == len(steps) > 1 and not self.reasons:
            self.reasons["the candidates differ from their first step on"] = None


def _is_valid(candidate: Candidate) -> bool:
    """A value that has no effect may still be refused."""
    try:
        check_parameters(candidate.build())
    except ValueError:
        return False
    return True
