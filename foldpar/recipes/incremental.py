"""Fit through `partial_fit`: on ever more rows for a learning curve, or epoch by epoch."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from foldpar.randomness import seed_generators
from foldpar.recipes.estimator import EstimatorRecipe
from foldpar.records import FIT_ERRORS, Failure, by_metric
from foldpar.tasks.data import FoldData, Metadata
from foldpar.tasks.line import Report, caller_line
from foldpar.tasks.recipe import Outcome, Recipe
from foldpar.tasks.scoring import Responses, Scoring
from foldpar.types import Params


@dataclass
class IncrementalRecipe(Recipe):
    """Each record holds "curve": train score, test score, fit and score time at every size."""

    estimator: Any
    fit_params: Metadata
    classes: Params  # the keyword for a classifier, else empty
    scoring: Scoring
    sizes: list[int]

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[Outcome]:
        seed_generators(fold.seed)
        try:
            curve = list(self._curve(fold))
        except FIT_ERRORS as error:
            yield Outcome(0, fold.index, failure=Failure.of(error, fold.index))
        else:
            yield Outcome(0, fold.index, test=curve[-1][1], extras={"curve": curve})

    def _curve(self, fold: FoldData) -> Iterator[tuple[Any, ...]]:
        model = clone(self.estimator)
        pairwise = get_tags(model).input_tags.pairwise
        train = fold.rows("train")
        for start, stop in zip([0, *self.sizes], self.sizes, strict=False):
            new = replace(fold, split=fold.split._replace(train=train[start:stop]))
            X, y = new.features("train", pairwise=pairwise), new.targets("train")
            started = time.perf_counter()
            data = (X,) if y is None else (X, y)
            model.partial_fit(*data, **self.classes, **self.fit_params.take(train[start:stop]))
            fitted = time.perf_counter()
            seen = replace(fold, split=fold.split._replace(train=train[:stop]))
            test, own = (self._score(model, seen, part, pairwise) for part in ("test", "train"))
            yield own, test, fitted - started, time.perf_counter() - fitted

    def _score(self, model: Any, fold: FoldData, part: str, pairwise: bool) -> Any:
        responses = Responses(model, fold.features(part, pairwise=pairwise))
        score, errors = self.scoring(responses, fold.targets(part), fold.rows(part))
        if errors and self.scoring.error_score == "raise":
            raise errors["score"]
        return score

    def identity(self) -> Any:
        return "incremental", clone(self.estimator), self.fit_params, self.scoring, self.sizes


@dataclass(frozen=True)
class EpochsRecipe(EstimatorRecipe):
    """The first fold reports its score after each epoch, so that it can be pruned."""

    n_epochs: int = 1
    classes: Any = None
    talks = True

    def _train(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> None:
        assert self.scoring is not None
        line, started = caller_line.get(), time.perf_counter()
        params = params if self.classes is None else {"classes": self.classes} | params
        X, y = (fold.features("test"), fold.targets("test")) if fold.index == 0 else (None, None)
        try:
            for step in range(1, self.n_epochs + 1):
                model.partial_fit(*data, **params)
                if fold.index == 0:
                    scores = by_metric(self.scoring(Responses(model, X), y, fold.rows("test"))[0])
                    seconds = time.perf_counter() - started
                    line.tell(Report((candidate, 0), step, self.n_epochs, scores, seconds))
        finally:
            line.flush()

    def identity(self) -> object:
        return super().identity(), self.n_epochs
