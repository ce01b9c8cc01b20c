"""Fit and score scikit-learn estimators on a fold."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn import get_config
from sklearn.utils import get_tags

from foldpar.generators import fold_seed, seed_generators
from foldpar.records import FIT_ERRORS, Failure, FoldRecord, Scores, by_metric
from foldpar.splits import Split
from foldpar.tasks.data import FoldData, Metadata, Table
from foldpar.tasks.recipe import Params, Recipe
from foldpar.tasks.scoring import RESPONSES, Answers, Scoring
from foldpar.tasks.sharing import across, blocks, leave_one_out, plan
from foldpar.tasks.sharing.rule import Inputs, Spec
from foldpar.tasks.sharing.walk import Fitted, Walk


@dataclass
class EstimatorRecipe(Recipe):
    """Clone, fit, then score, predict or keep the model as asked."""

    estimator: Any
    fit_params: Metadata
    scoring: Scoring | None = None
    train_scores: bool = False
    keep_model: bool = False
    predict: str | None = None
    share_work: bool = False

    def run(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[FoldRecord]:
        left = dict(candidates)
        if len(left) > 1:
            for record in self._run_shared(fold, candidates):
                del left[record.candidate]
                yield record
        for candidate, params in left.items():
            yield self._run_alone(fold, candidate, params)

    def groups(self, candidates: Sequence[Params]) -> list[list[list[int]]]:
        if len(candidates) < 2 or not self._may_share():
            return super().groups(candidates)
        chains = [plan.chain_of(Spec(self.estimator, params)) for params in candidates]
        return plan.group(chains, by_answers=self._needs_only_answers())

    def spans_folds(self, candidates: Sequence[Params], split: Split) -> bool:
        if split.train is not None or (len(split.test) > 1 and split.n_rows < blocks.FEWEST_ROWS):
            return False
        if self.train_scores or self.fit_params:
            return False
        is_allowed = self._may_share() and self._needs_only_answers()
        return is_allowed and all(across.accepts(Spec(self.estimator, each)) for each in candidates)

    def run_across(
        self, folds: Sequence[FoldData], candidates: dict[int, Params]
    ) -> list[FoldRecord]:
        specs = {each: Spec(self.estimator, params) for each, params in candidates.items()}
        folds = list(filter(across.trains_on_the_rest, folds))
        way = leave_one_out if all(len(fold.split.test) == 1 for fold in folds) else blocks
        records: list[FoldRecord] = []
        for fold, candidate, answers, seconds in way.answer(across.Problem(folds, specs), folds):
            record = FoldRecord(candidate, fold.index, fit_time=seconds, fits_saved=bool(records))
            self._examine(record, fold, {"test": answers})
            records.append(record)
        return records

    def asks_for_gpu(self, candidates: Sequence[Params]) -> bool:
        if "xgboost" not in sys.modules and "lightgbm" not in sys.modules:
            return False
        return any(
            name.endswith(("device", "device_type")) and str(value).startswith(("cuda", "gpu"))
            for params in (self.estimator.get_params(), *candidates)
            for name, value in params.items()
        )

    def identity(self) -> Any:
        asked = self.train_scores, self.keep_model, self.predict
        return "estimator", self.fit_params, self.scoring, asked

    def candidate_identity(self, params: Params) -> Any:
        return Spec(self.estimator, params).build()

    def _may_share(self) -> bool:
        metrics = self.scoring.metrics.values() if self.scoring else ()
        has_metadata = self.fit_params or any(metric.params for metric in metrics)
        # Routed metadata may reach any step under any name.
        is_routed = has_metadata and get_config()["enable_metadata_routing"]
        return self.share_work and plan.sklearn_is_tested() and not is_routed

    def _needs_only_answers(self) -> bool:
        """Whether nothing will look at a model but through its predictions."""
        if self.keep_model or self.predict not in (None, *RESPONSES):
            return False
        metrics = self.scoring.metrics.values() if self.scoring else ()
        return all(metric.sees_only_answers for metric in metrics)

    def _parts(self) -> tuple[str, ...]:
        if self.scoring is None and self.predict is None:
            return ()
        return ("test", "train") if self.train_scores else ("test",)

    def _run_alone(self, fold: FoldData, candidate: int, params: Params) -> FoldRecord:
        model = Spec(self.estimator, params).build()
        pairwise = get_tags(model).input_tags.pairwise
        started = time.perf_counter()
        X, y = fold.features("train", pairwise=pairwise), fold.targets("train")
        fit_params = self.fit_params.take(fold.rows("train"))
        try:
            model = self._fit(model, candidate, fold, (X,) if y is None else (X, y), fit_params)
        except FIT_ERRORS as error:
            return self._failed(candidate, fold, error, time.perf_counter() - started)
        record = FoldRecord(candidate, fold.index, fit_time=time.perf_counter() - started)
        # The very rows that it was fitted on, as in scikit-learn; else their memory is let go.
        at_hand = {"train": X} if self.train_scores else {}
        del X, y
        self._examine_model(record, fold, model, pairwise, at_hand)
        return record

    def _fit(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> Any:
        seed_generators(fold.seed)
        model.fit(*data, **params)
        return model

    def _run_shared(self, fold: FoldData, candidates: dict[int, Params]) -> Iterator[FoldRecord]:
        specs = {each: Spec(self.estimator, params) for each, params in candidates.items()}
        pairwise = get_tags(next(iter(specs.values())).build()).input_tags.pairwise
        by_answers = self._needs_only_answers()
        parts = self._parts() if by_answers else ()
        inputs = Inputs(
            Table(fold.features("train", pairwise=pairwise)),
            Table(fold.targets("train")),
            self.fit_params.take(fold.rows("train")),
            {part: Table(fold.features(part, pairwise=pairwise)) for part in parts},
        )
        n_questions = len(self.scoring.metrics if self.scoring else ()) + bool(self.predict)
        walk = Walk(fold.seed, by_answers, self.train_scores, asked_repeatedly=n_questions > 1)
        for fit in walk.fit({each: plan.chain_of(spec) for each, spec in specs.items()}, inputs):
            if fit.error is not None:
                yield self._failed(fit.candidate, fold, fit.error, fit.seconds)
                continue
            saved = walk.saved_by(fit)
            record = FoldRecord(fit.candidate, fold.index, fit_time=fit.seconds, fits_saved=saved)
            if by_answers:
                seed_generators(fold.seed)
                self._examine(record, fold, fit.answers)
            else:
                model = _assemble(specs[fit.candidate], fit)
                self._examine_model(record, fold, model, pairwise, {})
            yield record

    def _examine_model(
        self, record: FoldRecord, fold: FoldData, model: Any, pairwise: bool, at_hand: Params
    ) -> None:
        seed_generators(fold.seed)
        lacking = (part for part in self._parts() if part not in at_hand)
        features = at_hand | {part: fold.features(part, pairwise=pairwise) for part in lacking}
        answers = {part: Answers(model, X) for part, X in features.items()}
        self._examine(record, fold, answers)
        if self.keep_model:
            record.extras = {**(record.extras or {}), "estimator": model}

    def _examine(self, record: FoldRecord, fold: FoldData, answers: dict[str, Answers]) -> None:
        started = time.perf_counter()
        if self.scoring:
            record.test = self._score(record, fold, "test", answers)
            record.score_time = time.perf_counter() - started
            if self.train_scores:
                record.train = self._score(record, fold, "train", answers)
        if self.predict:
            try:
                values = answers["test"].to(self.predict)
            except FIT_ERRORS as error:
                record.failure = Failure.of(error, fold.index, "score")
                record.failure.spared = tuple(record.scores)
            else:
                classes = getattr(answers["test"].model, "classes_", None)
                record.extras = {"predictions": (values, classes)}

    def _score(
        self, record: FoldRecord, fold: FoldData, part: str, answers: dict[str, Answers]
    ) -> Scores:
        assert self.scoring is not None
        scores, errors = self.scoring(answers[part], fold.targets(part), fold.rows(part))
        if errors and record.failure is None:
            record.failure = Failure.of(next(iter(errors.values())), fold.index, "score")
            tested = by_metric(scores if part == "test" else record.test)
            record.failure.spared = tuple(m for m in tested if part == "train" or m not in errors)
        return scores

    @staticmethod
    def _failed(candidate: int, fold: FoldData, error: BaseException, seconds: float) -> FoldRecord:
        failure = Failure.of(error, fold.index)
        return FoldRecord(candidate, fold.index, fit_time=seconds, failure=failure)


def _assemble(spec: Spec, fit: Fitted) -> Any:
    """The fitted pipeline, with its own copy of each shared step."""
    *shared, (last, model) = fit.steps
    if last is None:
        return model
    fitted = {name: copy.deepcopy(step) for name, step in shared} | {last: model}
    pipeline = spec.build()
    pipeline.steps = [(name, fitted.get(name, step)) for name, step in pipeline.steps]
    return pipeline


@dataclass
class OuterFoldRecipe(EstimatorRecipe):
    """The last step of a nested search: refit its winner, then examine the search as a whole."""

    search: Any = None  # its results are in; it lacks only the refitted model
    search_seed: int = 0

    def _fit(
        self, model: Any, candidate: int, fold: FoldData, data: tuple[Any, ...], params: Params
    ) -> Any:
        seed_generators(fold_seed(self.search_seed, REFIT_INDEX))
        started = time.perf_counter()
        model.fit(*data, **params)
        search = copy.copy(self.search)
        search._adopt(model, time.perf_counter() - started)
        return search

    def identity(self) -> Any:
        return super().identity(), self.search.get_params(deep=False), self.search_seed


REFIT_INDEX = -1  # the refit's place among a search's splits, which decides its seed
