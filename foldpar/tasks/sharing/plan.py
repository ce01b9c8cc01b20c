"""Decide which candidates have work in common."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import sklearn
from sklearn.pipeline import Pipeline

from foldpar.sklearn_private import has_callbacks
from foldpar.tasks.sharing.boosters import Boosters
from foldpar.tasks.sharing.ensembles import Ensembles
from foldpar.tasks.sharing.kernel_ridge import KernelRidges
from foldpar.tasks.sharing.neighbours import Neighbours
from foldpar.tasks.sharing.pca import Components
from foldpar.tasks.sharing.ridge import Ridges
from foldpar.tasks.sharing.rule import Rule, Spec
from foldpar.tasks.sharing.selectors import Selectors
from foldpar.tasks.sharing.svm import Machines

RULES: tuple[Rule, ...] = (
    Selectors(),
    Components(),
    Ensembles(),
    Boosters(),
    Neighbours(),
    Ridges(),
    KernelRidges(),
    Machines(),
)
_TESTED_SKLEARN = ("1.9.", "1.10.")


class Step(NamedTuple):
    name: str | None  # None for an estimator that is not in a pipeline
    spec: Spec


Chain = list[Step]


def sklearn_is_tested() -> bool:
    return bool(sklearn.__version__.startswith(_TESTED_SKLEARN))


def chain_of(spec: Spec) -> Chain:
    """A pipeline as the steps that do something; anything else as one step."""
    pipeline = spec.base
    if not _is_plain_pipeline(pipeline):
        return [Step(None, spec)]
    bases = dict(pipeline.steps)
    changes: dict[str, dict[str, object]] = {name: {} for name in bases}
    for key, value in spec.changes.items():
        name, _, inner = key.partition("__")
        if name not in bases:
            return [Step(None, spec)]
        if inner:
            changes[name][inner] = value
        else:
            bases[name] = value
    *leading, last = (Step(name, Spec(base, changes[name])) for name, base in bases.items())
    leading = [step for step in leading if step.spec.base not in (None, "passthrough")]
    is_valid = hasattr(last.spec.base, "fit") and all(
        hasattr(step.spec.base, "fit") for step in leading
    )
    return [*leading, last] if is_valid else [Step(None, spec)]


def _is_plain_pipeline(pipeline: Any) -> bool:
    if type(pipeline) is not Pipeline:
        return False
    names = {name for name, _ in pipeline.steps if "__" not in name}
    return (
        0 < len(names) == len(pipeline.steps)
        and pipeline.memory is None
        and not pipeline.verbose
        and pipeline.transform_input in (None, ("X_val",))
        and not has_callbacks(pipeline)
    )


class Family(NamedTuple):
    """Candidates whose next step is the same, or differs only as `rule` allows."""

    rule: Rule | None
    is_last: bool
    variants: list[list[int]]  # the candidates of each distinct step


def families(chains: dict[int, Chain], *, by_answers: bool) -> list[Family]:
    found: dict[Hashable, tuple[Rule | None, bool, dict[Hashable, list[int]]]] = {}
    for candidate, chain in chains.items():
        (name, spec), is_last = chain[0], len(chain) == 1
        usable = RULES if by_answers or not is_last else ()
        rule = next((r for r in usable if r.transforms != is_last and r.accepts(spec)), None)
        if is_last:  # a model is never handed to two candidates: scoring may change it
            key: Hashable = (name, rule, spec.key(rule.varies)) if rule else candidate
            variant: Hashable = candidate
        else:
            key = (name, rule, spec.key(rule.varies if rule else frozenset()), "step")
            variant = spec.key()
        found.setdefault(key, (rule, is_last, {}))[2].setdefault(variant, []).append(candidate)
    return [Family(rule, last, list(variants.values())) for rule, last, variants in found.values()]


def tails(chains: dict[int, Chain], candidates: Iterable[int]) -> dict[int, Chain]:
    return {candidate: chains[candidate][1:] for candidate in candidates}


def group(chains: list[Chain], *, by_answers: bool) -> list[list[list[int]]]:
    """Groups that share a first step, as parts in which neighbours share the most."""

    def parts(family: Family, chains: dict[int, Chain]) -> list[list[int]]:
        if family.is_last:
            is_divisible = family.rule is None or family.rule.divisible
            return family.variants if is_divisible else [[each for (each,) in family.variants]]
        rests = [tails(chains, variant) for variant in family.variants]
        inner = [(each, rest) for rest in rests for each in families(rest, by_answers=by_answers)]
        return [part for each, rest in inner for part in parts(each, rest)]

    numbered = dict(enumerate(chains))
    return [parts(family, numbered) for family in families(numbered, by_answers=by_answers)]
