"""`ColumnTransformer` and `FeatureUnion`: each distinct branch is fitted once."""

from __future__ import annotations

import copy
import functools
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from foldpar.randomness import generators_mark
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import (
    Declined,
    Inputs,
    NamesWith,
    Rule,
    SharedFit,
    estimators_code,
    generators_in,
    is_exactly,
    require,
    require_memory,
    require_settings,
)
from foldpar.tasks.data import Table

_LISTS = {"ColumnTransformer": "transformers", "FeatureUnion": "transformer_list"}


@dataclass
class _Branch:
    """What is kept of one, while candidates are left that have it."""

    n_users: int
    model: Any = None
    outputs: dict[str, Table] = field(default_factory=dict)  # for "fit", and for each part


class BranchRule(Rule):
    shares, varies = NamesWith(""), frozenset[str]()
    transforms = takes_own_parts = True
    fit_params = frozenset()

    def applies_to(self, candidate: Candidate) -> bool:
        return is_exactly(candidate, "sklearn", *_LISTS)

    def check(self, candidate: Candidate) -> None:
        require(_LISTS[candidate.name] not in candidate.changes, "its branches are replaced as one")
        require_settings(candidate, verbose=(False,))

    def prepare(self, candidates: list[Candidate], inputs: Inputs) -> dict[Hashable, _Branch]:
        counts = Counter(key for each in candidates for key in _keys(each))
        return {key: _Branch(count) for key, count in counts.items()}

    def fit(
        self, family: list[Candidate], inputs: Inputs, prepared: dict[Hashable, _Branch]
    ) -> Iterator[SharedFit | Declined]:
        (candidate,), started = family, time.perf_counter()
        model, part = candidate.build(n_jobs=None), ["fit"]
        entries = list(getattr(model, _LISTS[candidate.name]))
        for position, key in enumerate(_keys(candidate)):
            name, transformer, *columns = entries[position]
            branch = prepared[key]
            if hasattr(transformer, "transform") and (branch.n_users > 1 or branch.outputs):
                entries[position] = name, _StandIn(transformer, branch, part), *columns
            branch.n_users -= 1
            if not branch.n_users:
                del prepared[key]
        setattr(model, _LISTS[candidate.name], entries)
        kept = sum(e.nbytes for branch in prepared.values() for e in branch.outputs.values())
        require_memory(kept, inputs.n_workers)
        X, y = inputs.X.copy(), inputs.y.copy()
        try:
            with estimators_code():
                output = model.fit_transform(X, y)
            require(inputs.X.equals(X) and inputs.y.equals(y), "a branch writes into its input")
        except Declined:
            for branch in prepared.values():  # they may have seen what it wrote
                branch.model, branch.outputs = None, {}
            raise
        respond = functools.partial(_transform, model, part, inputs)
        yield SharedFit(0, model, time.perf_counter() - started, output, respond)


def _keys(candidate: Candidate) -> list[Hashable]:
    entries = getattr(candidate.base, _LISTS[candidate.name])
    return [(name, candidate.part(name, base).key()) for name, base, *_ in entries]


def _transform(model: Any, current: list[str], inputs: Inputs, part: str, _: str) -> Any:
    current[0] = part
    return model.transform(inputs.queries[part].copy())


class _StandIn:
    """Takes a branch's place. One that draws random numbers is not shared."""

    def __init__(self, transformer: Any, branch: _Branch, part: list[str]) -> None:
        self._own, self._branch, self._part = transformer, branch, part

    def __sklearn_clone__(self) -> _StandIn:
        return copy.copy(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and not name.startswith("__sklearn"):
            raise AttributeError(name)
        return getattr(self._own, name)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        own, branch = self._own, self._branch
        if branch.model is not None:
            self._own = branch.model
            return branch.outputs["fit"].copy()
        before = generators_mark()
        has_both = hasattr(own, "fit_transform")
        output = own.fit_transform(X, y) if has_both else own.fit(X, y).transform(X)
        if generators_mark() == before and not generators_in(own):
            branch.model, branch.outputs["fit"] = own, Table(Table(output).copy())
        return output

    def transform(self, X: Any) -> Any:
        outputs, part = self._branch.outputs, self._part[0]
        if self._own is not self._branch.model:
            return self._own.transform(X)
        if part not in outputs:
            before, output = generators_mark(), self._own.transform(X)
            if generators_mark() != before:
                return output
            outputs[part] = Table(output)
        return outputs[part].copy()
