"""How work is described to the engine."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from foldpar.records import FoldRecord, Scores
from foldpar.splits import Chronology, Split
from foldpar.tasks.recipe import Params, Recipe
from foldpar.transport.parcel import Cargo


@dataclass(eq=False)
class Dataset:
    """The data of a call, which all its jobs share."""

    X: Cargo
    labels: Cargo


@dataclass(eq=False)
class Job:
    """One recipe, for each of some candidates on each of some splits."""

    recipe: Recipe
    data: Dataset
    splits: dict[int, Split]
    seed: int
    title: str
    candidates: list[Params] = field(default_factory=lambda: [{}])
    role: Literal["fold", "inner", "refit"] = "fold"
    chronology: Chronology | None = None
    failed_score: Scores = float("nan")
    raises: bool = False  # at the first failure
    family: Hashable = None  # jobs of one family learn each other's costs
    finish: Callable[[FoldRecord], None] | None = None  # sees each record before `on_fold` does

    @cached_property
    def cargo(self) -> list[Cargo]:
        recipe = self.recipe
        on_gpu = recipe.asks_for_gpu(self.candidates)
        return [
            Cargo(recipe, "", code=getattr(recipe, "function", None), asks_for_gpu=on_gpu),
            Cargo(self.candidates, "parameters"),
            self.data.X,
            self.data.labels,
        ]

    @cached_property
    def spans_folds(self) -> bool:
        first = next(iter(self.splits.values()))
        return first.within is None and self.recipe.spans_folds(self.candidates, first)

    @cached_property
    def groups(self) -> list[list[list[int]]]:
        return self.recipe.groups(self.candidates)
