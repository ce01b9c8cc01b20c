"""How work is described: a recipe, for some candidates, on some splits of the data."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from sklearn.utils import indexable

from foldpar.internals.sklearn import count_rows
from foldpar.records import FoldRecord, Key, Scores
from foldpar.splits import Chronology, Split
from foldpar.stats.scheme import Scheme
from foldpar.tasks.data import Metadata
from foldpar.tasks.recipe import Bundle, Chunks, Recipe
from foldpar.transport.payload import Payload
from foldpar.types import Params

_NEVER_SLICED = ("X_val", "y_val", "sample_weight_val")


@dataclass(frozen=True, eq=False)
class Data:
    """Of one call. If X is on a cluster, `X` is a stand-in whose rows splitters can count."""

    X: Any
    y: Any
    groups: Any
    X_payload: Payload
    labels_payload: Payload
    is_remote: bool = False

    @cached_property
    def n_rows(self) -> int:
        return int(count_rows(self.X))

    def metadata(self, params: Params) -> Metadata:
        """Tell the arguments that have a value for each row from the rest."""
        per_row = {
            name: indexable(value)[0]
            for name, value in params.items()
            if name not in _NEVER_SLICED and _length(value) == self.n_rows
        }
        return Metadata(per_row, {k: v for k, v in params.items() if k not in per_row})


def _length(value: object) -> int | None:
    try:
        return None if isinstance(value, str | dict) else int(count_rows(value))
    except TypeError:
        return None


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    data: Data
    candidates: list[Params]
    splits: dict[int, Split]
    chronology: Chronology | None
    seed: int
    title: str
    role: Literal["fold", "inner", "refit"]
    failed_score: Scores
    raises: bool  # at the first failure
    on_record: Callable[[FoldRecord], object] | None
    costs_like: Hashable  # jobs that have the same learn each other's costs; None for no other
    scheme: Scheme
    notes: dict[
        str, Any
    ]  # for readers of a checkpoint, as JSON: "metric", "sign", "prune", "scales"
    part_of: tuple[Job, Key] | None = None  # the outer fit, in a nested search

    @property
    def is_search(self) -> bool:
        return "metric" in self.notes

    @property
    def prunes(self) -> bool:
        return bool(self.notes.get("prune"))

    @property
    def cost_key(self) -> Hashable:
        return self.costs_like or self

    @cached_property
    def payloads(self) -> list[Payload]:
        recipe = self.recipe
        on_gpu = recipe.asks_for_gpu(self.candidates)
        return [
            Payload(recipe, "", code=getattr(recipe, "function", None), asks_for_gpu=on_gpu),
            Payload(self.candidates, "parameters"),
            self.data.X_payload,
            self.data.labels_payload,
        ]

    @cached_property
    def spans_folds(self) -> bool:
        first = next(iter(self.splits.values()))
        return first.within is None and self.recipe.spans_folds(self.candidates, first)

    @cached_property
    def bundles(self) -> list[Bundle]:
        return self.recipe.bundles(len(self.candidates))

    def most_threads(self, chunks: Chunks) -> int:
        first = next(iter(self.splits.values()))
        return self.recipe.most_threads([each for chunk in chunks for each in chunk], first.n_train)
