"""Fit and score scikit-learn estimators on a fold."""

from __future__ import annotations

import contextlib
import copy
import math
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sklearn.utils import get_tags

from foldpar.randomness import seed_generators
from foldpar.records import FIT_ERRORS, Failure, Scores, by_metric
from foldpar.sharing import across_folds
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.fitting import TreeFitter
from foldpar.sharing.rule import Declined, Inputs
from foldpar.sharing.tree import SharingTree
from foldpar.splits import Split
from foldpar.tasks.data import FoldData, Metadata, Table
from foldpar.tasks.inner_splits import splitting_by_groups
from foldpar.tasks.recipe import Bundle, Decline, Outcome, Recipe
from foldpar.tasks.scoring import RESPONSES, Metric, Questions, Responses, Scoring
from foldpar.tasks.seeding import Salts, seeded
from foldpar.tasks.threads import threads_for_trees, using_threads
from foldpar.types import Estimator, Params

REFIT_INDEX = -1  # the refit's place among a search's splits, which decides its seed


@dataclass(frozen=True)
class EstimatorRecipe(Recipe):
    """Clone, fit, then score, predict or keep the model as asked."""

    estimator: Estimator
    fit_params: Metadata
    scoring: Scoring | None = None
    train_scores: bool = False
    keep_model: bool = False
    predict: str | None = None
    tree: SharingTree | None = None  # None if nothing may be shared
    salts: tuple[Salts, ...] = ()  # of each candidate's seeds
    is_equivalent: bool = False  # then a checkpoint keeps its results apart from exact ones

    @cached_property
    def questions(self) -> Questions | None:
        """All that will be asked of a model; None if something may inspect it."""
        asked = [each.questions for each in self._metrics]
        if self.keep_model or self.predict not in (None, *RESPONSES) or None in asked:
            return None
        return frozenset([(self.predict,)] if self.predict else ()).union(*filter(None, asked))

    @property
    def _metrics(self) -> list[Metric]:
        return list(self.scoring.metrics.values()) if self.scoring else []

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[Outcome | Decline]:
        left, tree = dict(candidates), self.tree
        for each in self._run_shared(fold, candidates) if tree and tree.serves(left) else ():
            if isinstance(each, Outcome):
                del left[each.candidate]
            elif each.is_handed_back:
                left = {key: value for key, value in left.items() if key not in each.candidates}
            yield each
        for candidate, params in left.items():
            if tree and candidate in tree.bases and len(candidates) > 1:
                # Its score must not depend on what memory, say, allowed its company.
                yield from self.run(fold, {candidate: params})
            else:
                yield self._run_alone(fold, candidate, params)

    def bundles(self, n_candidates: int) -> list[Bundle]:
        return self.tree.bundles() if self.tree else super().bundles(n_candidates)

    def most_threads(self, candidates: Sequence[int], n_rows: int) -> int:
        is_threaded = self.tree and self.tree.threaded.issuperset(candidates)
        return threads_for_trees(n_rows) if is_threaded else 1

    def spans_folds(self, candidates: Sequence[Params], split: Split) -> bool:
        if not self.tree or self.train_scores or self.fit_params or self.questions is None:
            return False
        return across_folds.may_pay((Candidate(self.estimator, each) for each in candidates), split)

    def run_across(
        self, folds: Sequence[FoldData], candidates: dict[int, Params]
    ) -> Iterator[Outcome | Decline]:
        assert self.tree is not None
        models = {each: Candidate(self.estimator, params) for each, params in candidates.items()}
        found = across_folds.fit(models, folds, is_strict=self.tree.is_strict)
        for position, each in enumerate(found):
            if isinstance(each, Declined):
                yield Decline((), f"no fit serves all folds: {each}")
            else:
                outcome = Outcome(each.candidate, each.fold.index, fit_time=each.seconds)
                outcome = outcome._replace(fits_saved=bool(position))
                yield self._examine(outcome, each.fold, {"test": each.responses})

    def asks_for_gpu(self, candidates: Sequence[Params]) -> bool:
        if sys.modules.keys().isdisjoint(("catboost", "lightgbm", "xgboost")):
            return False
        return any(
            name.endswith(("device", "device_type", "task_type"))
            and str(value).lower().startswith(("cuda", "gpu"))
            for params in (self.estimator.get_params(), *candidates)
            for name, value in params.items()
        )

    def identity(self) -> object:
        asked = self.train_scores, self.keep_model, self.predict
        kind = "equivalent" if self.is_equivalent else "estimator"
        return kind, self.fit_params, self.scoring, asked

    def candidate_identity(self, candidate: int, params: Params) -> object:
        model, basis = (
            Candidate(self.estimator, params).build(),
            self.tree and self.tree.bases.get(candidate),
        )
        return (model, basis) if basis else model

    def _parts(self) -> tuple[str, ...]:
        if self.scoring is None and self.predict is None:
            return ()
        return ("test", "train") if self.train_scores else ("test",)

    def _run_alone(self, fold: FoldData, candidate: int, params: Params) -> Outcome:
        model = Candidate(self.estimator, params).build()
        pairwise = get_tags(model).input_tags.pairwise
        started = time.perf_counter()
        X, y = fold.features("train", pairwise=pairwise), fold.targets("train")
        fit_params = self.fit_params.take(fold.rows("train"))
        try:
            model = self._fit(model, candidate, fold, (X,) if y is None else (X, y), fit_params)
        except FIT_ERRORS as error:
            return _failed(candidate, fold, error, time.perf_counter() - started)
        outcome = Outcome(candidate, fold.index, fit_time=time.perf_counter() - started)
        # The very rows that it was fitted on, as in scikit-learn; else their memory is let go.
        at_hand = {"train": X} if self.train_scores else {}
        del X, y
        return self._examine_model(outcome, fold, model, pairwise, at_hand)

    def _fit(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> Any:
        n_rows, salts = fold.split.n_train, self.salts[candidate] if self.salts else {}
        with (
            seeded(model, fold.seed, n_rows, salts),
            using_threads(model, fold.room.n_threads, n_rows),
            contextlib.nullcontext() if "groups" in params else splitting_by_groups(model, fold),
        ):
            self._train(model, candidate, fold, data, params)
        return model

    def _train(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> None:
        model.fit(*data, **params)

    def _run_shared(self, fold: FoldData, chosen: dict[int, Params]) -> Iterator[Outcome | Decline]:
        assert self.tree is not None
        candidates = {each: Candidate(self.estimator, params) for each, params in chosen.items()}
        pairwise = get_tags(next(iter(candidates.values())).build()).input_tags.pairwise
        parts = () if self.questions is None else self._parts()
        inputs = Inputs(
            Table(fold.features("train", pairwise=pairwise)),
            Table(fold.targets("train")),
            self.fit_params.take(fold.rows("train")),
            {part: Table(fold.features(part, pairwise=pairwise)) for part in parts},
            self.questions or frozenset(),
            fold.room.n_workers
            * (len(chosen) > 1),  # one candidate needs no more than it would alone
            fold.room.n_threads,
        )
        n_questions = sum(1 + each.may_ask_again for each in self._metrics) + bool(self.predict)
        fitter = TreeFitter(
            self.tree, fold, self.salts, self.train_scores, asked_repeatedly=n_questions > 1
        )
        seed_generators(fold.seed)
        for fit in fitter.fit(candidates, inputs):
            if isinstance(fit, Decline):
                yield fit
            elif fit.error is not None:
                yield _failed(fit.candidate, fold, fit.error, fit.seconds)
            else:
                saved = fitter.saved_by(fit)
                outcome = Outcome(fit.candidate, fold.index, fit_time=fit.seconds, fits_saved=saved)
                if self.questions is not None:
                    seed_generators(fold.seed)
                    yield self._examine(outcome, fold, fit.responses)
                else:
                    model = fit.assembled(candidates[fit.candidate])
                    yield self._examine_model(outcome, fold, model, pairwise, {})

    def _examine_model(
        self, outcome: Outcome, fold: FoldData, model: Any, pairwise: bool, at_hand: Params
    ) -> Outcome:
        seed_generators(fold.seed)
        lacking = (part for part in self._parts() if part not in at_hand)
        features = at_hand | {part: fold.features(part, pairwise=pairwise) for part in lacking}
        responses = {part: Responses(model, X) for part, X in features.items()}
        return self._examine(
            outcome, fold, responses, {"estimator": model} if self.keep_model else {}
        )

    def _examine(
        self,
        outcome: Outcome,
        fold: FoldData,
        responses: dict[str, Responses],
        extras: Params | None = None,
    ) -> Outcome:
        """The outcome with its scores and predictions."""
        test: Scores = math.nan
        started, train, errors, spared = time.perf_counter(), None, list[BaseException](), None
        if self.scoring:
            test, raised = self.scoring(responses["test"], fold.targets("test"), fold.rows("test"))
            errors += raised.values()
            spared = (
                tuple(name for name in by_metric(test) if name not in raised) if raised else None
            )
        score_time = time.perf_counter() - started if self.scoring else 0.0
        if self.scoring and self.train_scores:
            train, raised = self.scoring(
                responses["train"], fold.targets("train"), fold.rows("train")
            )
            errors += raised.values()
        if self.predict:
            try:
                values = responses["test"].to(self.predict)
            except FIT_ERRORS as error:
                errors.append(error)
            else:
                classes = getattr(responses["test"], "classes_", None)
                extras = {"predictions": (values, classes), **(extras or {})}
        failure = None
        if errors:
            failure = Failure.of(errors[0], fold.index, "score")
            failure = replace(failure, spared=tuple(by_metric(test)) if spared is None else spared)
        return outcome._replace(
            test=test, train=train, score_time=score_time, failure=failure, extras=extras or None
        )


def _failed(candidate: int, fold: FoldData, error: BaseException, seconds: float) -> Outcome:
    return Outcome(candidate, fold.index, fit_time=seconds, failure=Failure.of(error, fold.index))


@dataclass(frozen=True)
class OuterFoldRecipe(EstimatorRecipe):
    """The last step of a nested search: refit its winner, then examine the search as a whole."""

    search: Any = None  # its results are in; it lacks only the refitted model
    search_seed: int = 0

    def _fit(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> Any:
        as_refit = replace(fold, run_seed=self.search_seed, index=REFIT_INDEX)
        started = time.perf_counter()
        super()._fit(model, candidate, as_refit, data, params)
        search = copy.copy(self.search)
        vars(search).update(attributes_of_refit(model, time.perf_counter() - started))
        return search

    def identity(self) -> object:
        settings = self.search.get_params(deep=False)
        if settings.get("return_predictions") is None:  # the keys of format 1 lack it
            settings.pop("return_predictions", None)
        return super().identity(), settings, self.search_seed


def attributes_of_refit(model: Any, seconds: float) -> Params:
    """What a search gains by it."""
    has_names = hasattr(model, "feature_names_in_")
    names = {"feature_names_in_": model.feature_names_in_} if has_names else {}
    return {"best_estimator_": model, "refit_time_": seconds, **names}
