"""A search as one plan: for `fit`, for `search_folds`, and inside an outer fold."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import ParameterGrid, ParameterSampler

from foldpar.engine.plans import Plan, Records, Result, Submitter, in_order, results_of
from foldpar.extensions.splitters import TimeSplit
from foldpar.internals.sklearn import accepts_weights, best_index, has_callbacks, named_scorers
from foldpar.planning.announcing import announcer, report_failures
from foldpar.planning.call import Call, Draws
from foldpar.planning.callbacks import Reporter
from foldpar.planning.estimators import scorer_for, title_of
from foldpar.planning.executor import Executor
from foldpar.planning.jobs import JobBuilder, OnRecord
from foldpar.planning.racing import check_race, race
from foldpar.planning.routing import is_routing
from foldpar.planning.splitting import (
    CopiesTogether,
    Splitting,
    classes_to_watch,
    split,
)
from foldpar.recipes.estimator import REFIT_INDEX, EstimatorRecipe, attributes_of_refit
from foldpar.records import FoldRecord
from foldpar.results.predictions import join_predictions
from foldpar.results.scales import scales_of
from foldpar.results.search_table import Rounds, SearchTable
from foldpar.sharing.candidate import Candidate
from foldpar.splits import Split
from foldpar.tasks.carving import fold_that_trains_on
from foldpar.tasks.data import FoldData
from foldpar.tasks.inner_splits import choose_splitter, is_fold_count, wants_groups
from foldpar.tasks.job import Job
from foldpar.types import ParamGrid, Params, RandomState, Scorer, Splitter

_MOST_PREDICTED_VALUES = 2**24


def candidates_of(grid: ParamGrid, n_iter: int | None, random_state: RandomState) -> list[Params]:
    """All, or with `n_iter` a sample."""
    if n_iter is None:
        return list(ParameterGrid(grid))
    return list(ParameterSampler(grid, n_iter, random_state=random_state))


def candidates_of_search(search: Any) -> list[Params]:
    if hasattr(search, "param_distributions"):
        return candidates_of(search.param_distributions, search.n_iter, search.random_state)
    return candidates_of(search.param_grid, None, None)


def groups_for(search: Any, outer: FoldData) -> Any:
    """The outer fold's groups, if the search's splitter has a use for them."""
    return outer.training_groups() if wants_groups(search.cv) else None


class Nest(NamedTuple):
    """The place of a search that runs inside a fold of another job."""

    job: Job
    candidate: int
    fold: FoldData
    executor: Executor  # the search's own


class EstimatorSearch:
    """Does what a search's parameters ask for. It reads the search, and never changes it."""

    def __init__(
        self,
        call: Call,
        search: Any,
        params: Params,
        submitter_of: Callable[[JobBuilder, Job], Submitter],
        nest: Nest | None = None,
    ) -> None:
        self._call, self._search, self._submitter_of, self._nest = call, search, submitter_of, nest
        self._draws = Draws(nest.executor.random_state) if nest else call.draws
        self._X, self._y, groups = call.data.X, call.data.y, call.data.groups
        if nest:
            self._X, self._y = nest.fold.features("train"), nest.fold.targets("train")
            groups = self._in_fold({"groups": params.get("groups")})["groups"]
            groups = groups_for(search, nest.fold) if groups is None else groups
        self._outer = nest.fold if nest else fold_that_trains_on(self._X)
        self._n_rows = nest.fold.split.n_train if nest else call.data.n_rows
        self.builder = self._builder_of(params, groups)
        self.split_params = self._in_fold(self.builder.routed.split)
        if not is_routing() or (groups is not None and "groups" not in params):
            self.split_params["groups"] = groups
        self.splitter = self._keeping_copies_together(self.builder.splitter)
        self.n_splits = self.splitter.get_n_splits(self._X, self._y, **self.split_params)
        self.reporter = None
        if has_callbacks(search):
            self.reporter = Reporter(
                search, list(map(call.data.metadata, self.builder.routed.callbacks))
            )
        self.seed: int | None = None
        self._candidates: list[Params] = []
        self._records: Records = {}
        self._more: dict[str, list[Any]] = {}
        self._results: Params | None = None

    def _in_fold(self, params: Params) -> Params:
        nest = self._nest
        return (
            self._call.data.metadata(params).take(nest.fold.rows("train")) if nest else dict(params)
        )

    def _keeping_copies_together(self, splitter: Splitter) -> Splitter:
        outer = self._outer
        return CopiesTogether.around(splitter, outer.rows("train")) if outer else splitter

    def _builder_of(self, params: Params, groups: Any) -> JobBuilder:
        search = self._search
        is_function = callable(search.scoring)
        scorer = search.scoring if is_function else scorer_for(search.estimator, search.scoring)
        self._scorer = named_scorers(scorer) or scorer
        if named_scorers(scorer):
            self._check_refit(self._scorer)
        weights = None
        if not is_routing():  # then a search weights its scores too
            params = {name: value for name, value in params.items() if name != "groups"}
            weights = params.get("sample_weight")
        cv, chronology = search.cv, self._outer and self._outer.chronology
        if chronology and chronology.time_gap is not None and is_fold_count(cv):
            cv = TimeSplit(cv or 5, gap=chronology.time_gap)
        if (method := search.return_predictions) and not hasattr(search.estimator, method):
            raise ValueError(f"return_predictions names {method!r}, which the estimator lacks.")
        is_weighted = weights is not None and _take_weights(self._scorer)
        return JobBuilder(
            self._call,
            search,
            search.estimator,
            cv=choose_splitter(cv, self._y, groups, classifies=is_classifier(search.estimator)),
            scorer=scorer,
            params=params,
            error_score=search.error_score,
            score_params={"sample_weight": weights} if is_weighted else None,
        )

    def _check_refit(self, metrics: Collection[str]) -> None:
        refit = self._search.refit
        names_one = isinstance(refit, str) and refit in metrics
        if not names_one and refit is not False and not callable(refit):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
                f"callable to refit with, or to False. The keys are {list(metrics)}; "
                f"{refit!r} was passed."
            )

    def evaluate_own(self) -> Plan[Params]:
        """The candidates that the search's grid or distributions give."""
        with self._draws.of("candidates"):
            candidates = candidates_of_search(self._search)
        reporter = self.reporter
        context = reporter and reporter.search_context(len(candidates) * self.n_splits)
        plan = self.evaluate(candidates, context=context, predict=self._method_for_all(candidates))
        return _inside(reporter.task(context, ()), plan) if reporter else plan

    def _method_for_all(self, candidates: list[Params]) -> str | None:
        """Every fit predicts if memory allows; else the winner is fitted again for that."""
        method = None if self._nest else self._search.return_predictions
        classes = classes_to_watch(self._search.estimator, self._y) if method else None
        width = 1 if classes is None or method == "predict" else classes.max() + 1
        n_repeats = getattr(self.splitter, "n_repeats", 1)
        n_values = len(candidates) * self._n_rows * width * n_repeats
        return method if n_values <= _MOST_PREDICTED_VALUES else None

    def evaluate(
        self,
        candidates: list[Params],
        cv: Splitter | None = None,
        more_results: Mapping[str, Iterable[Any]] | None = None,
        context: Any = None,
        predict: str | None = None,
    ) -> Plan[Params]:
        """Draws at once. The plan returns `cv_results_`, with all that were evaluated before."""
        if not candidates:
            raise ValueError("No fits were performed. Were there no candidates?")
        search = self._search
        self._begin(self._keeping_copies_together(cv) if cv else self.splitter)
        if search.race:
            check_race(self.builder.splitter, self._splitting.scheme)
        recipe = self.builder.recipe(train_scores=search.return_train_score, predict=predict)
        if self.reporter and context:
            recipe = self.reporter.searching(recipe, context, len(candidates), self.n_splits)
        job = self._job(recipe, candidates, **self._options())
        if search.verbose > 0:
            print(
                f"Fitting {self.n_splits} folds for each of {len(candidates)} candidates, "
                f"totalling {len(candidates) * self.n_splits} fits"
            )
        for name, values in (more_results or {}).items():
            self._more.setdefault(name, []).extend(values)
        return self._score(job)

    def _begin(self, splitter: Splitter) -> None:
        self._splitting = self._split(splitter)
        self.seed = self._draws.seed() if self.seed is None else self.seed

    def _job(self, recipe: EstimatorRecipe, candidates: list[Params], **options: Any) -> Job:
        assert self.seed is not None
        return self.builder.job(recipe, self._splitting, self.seed, candidates, **options)

    def _split(self, splitter: Splitter) -> Splitting:
        classes, n_before = classes_to_watch(self._search.estimator, self._y), len(self._candidates)
        with self._draws.of(f"splits after {n_before}" if n_before else "splits"):
            splitting = split(splitter, self._X, self._y, self.split_params, classes)
        if self.n_splits != len(splitting.splits):
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. Expected "
                f"{self.n_splits} splits, got {len(splitting.splits)}"
            )
        if self._nest is None:
            return splitting
        within = self._nest.fold.split
        splits = {index: each._replace(within=within) for index, each in splitting.splits.items()}
        return splitting._replace(splits=splits)

    def _options(self) -> Params:
        options = {"on_record": self._watcher(), "notes": {"metric": self._deciding_metric}}
        if (nest := self._nest) is None:
            return options
        return options | {
            "title": f"{title_of(self._search.estimator)}, inside fold {nest.fold.index}",
            "role": "inner",
            "raises": self._search.error_score == "raise" and nest.job.raises,
            "costs_like": nest.job.cost_key,
            "part_of": (nest.job, (nest.candidate, nest.fold.index)),
            "outer": nest.fold,
            "share_work": nest.executor.share_work,
        }

    def _watcher(self) -> OnRecord:
        announce = announcer(self._search.verbose, self.n_splits, self._search.return_train_score)

        def watch(record: FoldRecord) -> None:
            if isinstance(record.test, dict):  # a callable shows its metrics only now
                self._check_refit(record.test)
            if announce:
                announce(record)

        return watch

    @property
    def _deciding_metric(self) -> str | None:
        named = self._search.refit if isinstance(self._search.refit, str) else None
        return named if isinstance(self._scorer, dict) or callable(self._search.scoring) else None

    def _score(self, job: Job) -> Plan[Params]:
        search, n_before = self._search, len(self._candidates)
        metric, submit = self._deciding_metric, self._submitter_of(self.builder, job)
        if search.race:
            records = yield from race(job, submit, self._call.n_slots, metric, 1)
        else:
            (records,) = yield from results_of(submit(range(len(job.candidates)), list(job.splits)))
        self._check_failures(records, may_raise=True)
        self._candidates = [*self._candidates, *job.candidates]
        for (candidate, index), record in records.items():
            renumbered = replace(record, candidate=n_before + candidate) if n_before else record
            self._records[n_before + candidate, index] = renumbered
        return self._tabulate(is_race=search.race, is_adaptive=n_before > 0)

    def _check_failures(self, records: Records, *, may_raise: bool) -> None:
        failure = next((each.failure for each in records.values() if each.failure), None)
        if may_raise and self._search.error_score == "raise" and failure:
            raise RuntimeError(failure.traceback or failure.message)  # fails an outer fold
        report_failures(in_order(records), self._search.error_score)

    def _tabulate(self, **options: Any) -> Params:
        search = self._search
        if self._more.keys() >= {"iter", "n_resources"}:
            options["rounds"] = Rounds(
                getattr(search, "resource", "resources"),
                self._more["iter"],
                self._more["n_resources"],
            )
        self._table = SearchTable(
            title_of(search),
            self._candidates,
            self._records,
            self._splitting.scheme,
            self._call.summary,
            scales_of(self.builder.scoring, search.estimator),
            train_scores=search.return_train_score,
            metric=self._deciding_metric or "",
            models=self._models(),
            **options,
        )
        self._results = {k: np.asarray(v) for k, v in self._more.items()} | self._table.cv_results()
        return self._results

    def _models(self) -> list[str]:
        """The title of each candidate, whose parameters may put another model in."""
        estimator, usual = self._search.estimator, title_of(self._search.estimator)
        parts = ({k: v for k, v in e.items() if hasattr(v, "fit")} for e in self._candidates)
        return [title_of(Candidate(estimator, each).build()) if each else usual for each in parts]

    def predict_out_of_fold(self) -> Plan[Params]:
        """For the winner. Returns what the search gains by it."""
        table, method = self._table, self._search.return_predictions
        best = table.order()[0] if table.best is None else table.best
        found = [each for each in table.records.values() if each.candidate == best]
        if not any("predictions" in (each.extras or {}) for each in found):
            if table.rounds:  # the last round may have had only some of the rows
                self._begin(self.splitter)
            job = self._job(
                self.builder.recipe(predict=method), [table.candidates[best]], role="refit"
            )
            (records,) = yield from results_of(
                self._submitter_of(self.builder, job)([0], list(job.splits))
            )
            found = in_order(records)
        table.predictions = join_predictions(found, self._splitting.splits, method, self._call.data)
        for each in table.records.values():
            each.extras = None
        return {"predictions_": table.predictions}

    def attributes(self) -> Params:
        """What the fitted search has, but for its refitted model."""
        if self._results is None:
            raise ValueError("No fits were performed. Were there no candidates?")
        refit, table, results = self._search.refit, self._table, self._results
        table.require_a_score(results, [table.metric] if isinstance(refit, str) else table.metrics)
        found = {"scorer_": self._scorer, "n_splits_": self.n_splits, "cv_results_": results}
        found |= {"multimetric_": table.is_multimetric, "_table": table}
        if refit or not table.is_multimetric:
            best = table.best = best_index(self._search, table.metric, results)
            found |= {"best_index_": best, "best_params_": self._candidates[best]}
            if not callable(refit):
                found["best_score_"] = results[f"mean_test_{table.metric}"][best]
        return found

    def refit(self, params: Params) -> Plan[Params]:
        """On all rows. Returns what the search gains by it."""
        assert self.seed is not None
        recipe = replace(self.builder.recipe(keep_model=True), scoring=None)
        recipe = self.reporter.refitting(recipe) if self.reporter else recipe
        whole = self._splitting._replace(splits={REFIT_INDEX: Split.whole(self._call.data.n_rows)})
        job = self.builder.job(recipe, whole, self.seed, [params], role="refit", raises=True)
        (records,) = yield from results_of(
            self._submitter_of(self.builder, job)([0], [REFIT_INDEX])
        )
        record = records[0, REFIT_INDEX]
        return attributes_of_refit(record.extras["estimator"], record.fit_time)


def _inside(context: contextlib.AbstractContextManager[None], plan: Plan[Result]) -> Plan[Result]:
    with context:
        return (yield from plan)


def _take_weights(scorer: Scorer | dict[str, Scorer]) -> bool:
    scorers = scorer if isinstance(scorer, dict) else {"": scorer}
    unweighted = {name: each for name, each in scorers.items() if not accepts_weights(each)}
    for name, each in unweighted.items():
        warnings.warn(
            f"The scoring {name}{'=' * bool(name)}{each} does not support sample_weight, so "
            "the fits are weighted and these scores are not.",
            stacklevel=5,
        )
    return len(unweighted) < len(scorers)
