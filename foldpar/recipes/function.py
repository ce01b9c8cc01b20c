"""Run the user's own function on a fold."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from foldpar.isolation.copying import private_copy
from foldpar.randomness import mixed, seed_generators
from foldpar.recipes.fold import Fold, Link, as_number
from foldpar.records import FIT_ERRORS, Failure, Scores
from foldpar.tasks.data import FoldData
from foldpar.tasks.line import Resumption, caller_line
from foldpar.tasks.recipe import Outcome, Recipe
from foldpar.types import Params


@dataclass
class FunctionRecipe(Recipe):
    """Calls `function(fold)`, which returns a number or a dict of numbers."""

    function: Callable[[Fold], Any]
    salts: tuple[int | None, ...] = ()  # of each candidate's seed
    failed_score: float = math.nan
    holds_state = talks = True
    identity_in_words = "the function"

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[Outcome]:
        for candidate, params in candidates.items():
            resumption = fold.resumptions.get((candidate, fold.index)) or Resumption(0, [], {})
            link = Link(caller_line.get(), (candidate, fold.index), resumption)
            given = Fold(fold, private_copy(params), link, resumption)
            salt = self.salts[candidate] if self.salts else None
            seed_generators(fold.seed if salt is None else mixed(fold.seed, salt))
            try:
                outcome = self._call(given, Outcome(*link.fit))
                outcome = link.finish(outcome)
            finally:
                link.close()
            yield outcome._replace(extras={"kept": given._kept} if given._kept else None)

    def _call(self, fold: Fold, outcome: Outcome) -> Outcome:
        started = time.perf_counter()
        try:
            returned = self.function(fold)
        except FIT_ERRORS as error:
            outcome = outcome._replace(failure=Failure.of(error, fold.index))
            outcome = outcome._replace(pruned=_is_optunas_pruning(error))
        else:
            scores, failure = self._scores(returned, fold.index)
            outcome = outcome._replace(test=scores, failure=failure)
        return outcome._replace(fit_time=time.perf_counter() - started)

    def _scores(self, returned: Any, index: int) -> tuple[Scores, Failure | None]:
        """A part that is no number costs only itself."""
        is_named = isinstance(returned, Mapping) and bool(returned)
        given = {str(k): v for k, v in returned.items()} if is_named else {"score": returned}
        found = {name: as_number(value) for name, value in given.items()}
        scores = {name: self.failed_score if v is None else v for name, v in found.items()}
        failure = None
        if unusable := [name for name, number in found.items() if number is None]:
            parts = (
                f"{type(given[name]).__name__} {given[name]!r:.60}" + f" as {name!r}" * is_named
                for name in unusable
            )
            error = TypeError(
                f"The function must return a number or a dict of numbers, not {', '.join(parts)}. "
                "Send other things back with fold.keep(name=...)."
            )
            failure = Failure.of_a_part(error, index, [e for e in found if e not in unusable])
        return scores if is_named else scores["score"], failure

    def identity(self) -> Any:
        return "function", self.function


def _is_optunas_pruning(error: BaseException) -> bool:
    names = ((kind.__module__, kind.__name__) for kind in type(error).__mro__)
    return ("optuna.exceptions", "TrialPruned") in names
