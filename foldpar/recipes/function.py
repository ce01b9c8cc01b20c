"""Run the user's own function on a fold."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from foldpar.isolation.copying import private_copy
from foldpar.randomness import mixed, note_draw, seed_generators
from foldpar.records import FIT_ERRORS, Failure, Scores
from foldpar.tasks.data import FoldData
from foldpar.tasks.recipe import Outcome, Recipe
from foldpar.types import Params


class Fold:
    """One split of the data, as `run_folds` and `search_folds` hand it to a function.

    Attributes
    ----------
    index : int
        Position of the split.
    train_indices, test_indices : ndarray
        Row numbers in the whole data set.
    X_train, y_train, X_test, y_test
        This fold's own copies, of the same type as the data; made when first used.
    params : dict
        The candidate's parameters in `search_folds`, else empty.
    seed : int
        The split's seed. The global generators have been seeded from it and from `params`.
    """

    def __init__(self, data: FoldData, params: Params) -> None:
        self._data = data
        self._kept: dict[str, Any] = {}
        self.index = data.index
        self.params = params
        self.train_indices = data.rows("train").copy()
        self.test_indices = data.rows("test").copy()

    @cached_property
    def seed(self) -> int:
        note_draw()  # whatever it seeds is as random as the run's own seed
        return self._data.seed

    @cached_property
    def X_train(self) -> Any:
        return self._data.features("train")

    @cached_property
    def y_train(self) -> Any:
        return self._data.targets("train")

    @cached_property
    def X_test(self) -> Any:
        return self._data.features("test")

    @cached_property
    def y_test(self) -> Any:
        return self._data.targets("test")

    def split_train(self, size: float = 0.1) -> tuple[Any, Any, Any, Any]:
        """Set some training rows aside, for early stopping.

        The split is stratified when y holds classes and keeps groups whole. Under a time-ordered
        splitter it takes the last rows and keeps the splitter's gap; it raises if the rows are not
        sorted by time. Every candidate of a search gets the same rows.

        Parameters
        ----------
        size : float or int, default=0.1
            A share of the training rows, or a number of them.

        Returns
        -------
        X_fit, X_validation, y_fit, y_validation
            In the order of scikit-learn's `train_test_split`.
        """
        from foldpar.tasks.carving import carve_from_fold  # loads scikit-learn

        data, train = self._data, self._data.rows("train")
        y, groups = data.targets("train"), data.training_groups()
        parts = carve_from_fold(data, size, y, groups, self.seed)
        X_fit, X_validation = (data.X.take(train[part]) for part in parts)
        y_fit, y_validation = (data.labels.y.take(train[part]) for part in parts)
        return X_fit, X_validation, y_fit, y_validation

    def keep(self, **things: Any) -> None:
        """Send a history, weights or anything picklable back, to `result.folds[i].kept`."""
        self._kept.update(things)

    def __repr__(self) -> str:
        sizes = f"{len(self.train_indices)} training and {len(self.test_indices)} test rows"
        return f"<Fold {self.index}: {sizes}>"


@dataclass
class FunctionRecipe(Recipe):
    """Calls `function(fold)`, which returns a number or a dict of numbers."""

    function: Callable[[Fold], Any]
    salts: tuple[int | None, ...] = ()  # of each candidate's seed
    holds_state = True
    identity_in_words = "the function"

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[Outcome]:
        for candidate, params in candidates.items():
            given = Fold(fold, private_copy(params))
            salt = self.salts[candidate] if self.salts else None
            seed_generators(fold.seed if salt is None else mixed(fold.seed, salt))
            started, failure = time.perf_counter(), None
            try:
                returned = self.function(given)
            except FIT_ERRORS as error:
                returned, failure = math.nan, Failure.of(error, fold.index)
            yield Outcome(
                candidate,
                fold.index,
                _as_scores(returned),
                fit_time=time.perf_counter() - started,
                failure=failure,
                extras={"kept": given._kept} if given._kept else None,
            )

    def identity(self) -> Any:
        return "function", self.function


def _as_scores(returned: Any) -> Scores:
    if isinstance(returned, Mapping) and returned:
        return {str(name): _as_number(value) for name, value in returned.items()}
    return _as_number(returned)


def _as_number(value: Any) -> float:
    if not isinstance(value, str | bytes | list | tuple):
        try:
            return float(value.item() if hasattr(value, "item") else np.asarray(value).item())
        except (TypeError, ValueError, RuntimeError):
            pass
    raise TypeError(
        "The function must return a number or a dict of numbers, not "
        f"{type(value).__name__} {value!r:.60}. Send other things back with fold.keep(name=...)."
    )
