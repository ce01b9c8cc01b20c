"""`GridSearchCV` and `RandomizedSearchCV`."""

from __future__ import annotations

import contextlib
import copy
import numbers
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.callback import with_callbacks
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted

from foldpar.api.callbacks import Reporter, in_the_caller
from foldpar.api.executor import portable
from foldpar.api.fits import Fits, announcer, report_failures, title_of
from foldpar.api.racing import check_race, race
from foldpar.api.result import scales_of
from foldpar.api.routing import is_routing, scoring_of
from foldpar.api.run import Draws, Run, whole
from foldpar.api.search_table import SearchTable, SearchViews
from foldpar.api.splitting import (
    CopiesTogether,
    Splitting,
    choose_splitter,
    classes_to_watch,
    is_fold_count,
    split,
)
from foldpar.engine.job import Plan, Wave
from foldpar.records import FoldRecord
from foldpar.sklearn_private import (
    accepts_weights,
    check_parameters,
    has_callbacks,
    named_scorers,
)
from foldpar.splits import Split
from foldpar.tasks.data import FoldData
from foldpar.tasks.estimator import REFIT_INDEX
from foldpar.tasks.splitters import fold_that_trains_on


class _SetUp(NamedTuple):
    fits: Fits
    splitting: Splitting
    job: Any


class _Search(SearchViews):
    """Replaces `fit`. Prediction, tags and metadata routing stay scikit-learn's."""

    estimator: Any
    scoring: Any
    refit: Any
    cv: Any
    n_jobs: int | None
    verbose: int
    error_score: Any
    return_train_score: bool
    race: bool
    executor: Any

    def _candidates(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    @with_callbacks
    def fit(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Cross-validate every candidate, choose the best and, with `refit`, fit it on all rows.

        Parameters
        ----------
        X, y : array-like
            X may also be a Dask future, delayed value or collection.
        **params
            `groups` for the splitter, and arguments for the estimator's `fit`.

        Returns
        -------
        self
        """
        check_parameters(self)
        groups = params.get("groups")
        if groups is None and (fold := fold_that_trains_on(X)):
            groups = self._groups_from(fold)
        reports = has_callbacks(self)
        executor = in_the_caller(self.executor, self.n_jobs) if reports else self.executor
        with Run(
            title_of(self), executor, self.n_jobs, X, y, groups, self.get_params(False) | params
        ) as run:
            set_up = self._set_up(run, params, run.draws)
            reporter = Reporter(self, run.data, params) if reports else None
            root = reporter and reporter.task(reporter.root, (X, y), np.arange(run.data.n_rows))
            with root or contextlib.nullcontext():
                run.execute([self._search_and_refit(set_up, reporter)])
        return self

    def _groups_from(self, outer: FoldData) -> Any:
        """The outer fold's groups, if this search's splitter has a use for them."""
        has_use = is_fold_count(self.cv) or (
            hasattr(self.cv, "split")
            and get_routing_for_object(self.cv).consumes("split", ["groups"])
        )
        return outer.training_groups() if has_use else None

    def _set_up(
        self, run: Run, params: dict[str, Any], draws: Draws, outer: FoldData | None = None
    ) -> _SetUp:
        """Describe the search, on all rows or on the training rows of an outer fold."""
        X, y, groups = run.data.X, run.data.y, run.data.groups
        if outer is not None:
            X, y = outer.features("train"), outer.targets("train")
            given = run.data.metadata({"groups": params.get("groups")}).take(outer.rows("train"))
            groups = self._groups_from(outer) if given["groups"] is None else given["groups"]
        fits = self._fits(run, params, y, groups)
        with draws.of("candidates"):
            candidates = self._candidates()
        if not candidates:
            raise ValueError("No fits were performed. Were there no candidates?")
        split_params = fits.routed.split
        if outer is not None:
            split_params = run.data.metadata(split_params).take(outer.rows("train"))
        if not is_routing() or (groups is not None and "groups" not in params):
            split_params["groups"] = groups
        splitter, around = fits.splitter, outer or fold_that_trains_on(X)
        if around is not None:
            splitter = CopiesTogether.around(splitter, around.rows("train"))
        with draws.of("splits"):
            splitting = split(splitter, X, y, split_params, classes_to_watch(self.estimator, y))
        self.n_splits_ = splitter.get_n_splits(X, y, **split_params)
        if self.n_splits_ != len(splitting.splits):
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. Expected "
                f"{self.n_splits_} splits, got {len(splitting.splits)}"
            )
        if self.race:
            check_race(fits.splitter, splitting.scheme)
        if outer is not None:
            within = {i: each._replace(within=outer.split) for i, each in splitting.splits.items()}
            splitting = splitting._replace(splits=within)
        recipe = fits.recipe(train_scores=self.return_train_score)
        job = fits.job(recipe, splitting, draws.seed(), candidates=candidates, finish=self._watch())
        if self.verbose > 0:
            print(
                f"Fitting {self.n_splits_} folds for each of {len(candidates)} candidates, "
                f"totalling {len(candidates) * self.n_splits_} fits"
            )
        return _SetUp(fits, splitting, job)

    def _fits(self, run: Run, params: dict[str, Any], y: Any, groups: Any) -> Fits:
        scorer = (
            self.scoring if callable(self.scoring) else check_scoring(self.estimator, self.scoring)
        )
        self.scorer_ = named_scorers(scorer) or scorer
        if named_scorers(scorer):
            self._check_refit(self.scorer_)
        if not is_routing():
            params = {name: value for name, value in params.items() if name != "groups"}
        cv = choose_splitter(self.cv, y, groups, classifies=is_classifier(self.estimator))
        options = {"cv": cv, "scorer": scorer, "params": params, "error_score": self.error_score}
        fits = Fits(run, self, self.estimator, **options)
        weights = None if is_routing() else params.get("sample_weight")
        if weights is not None and self._scorers_take_weights():
            fits.scoring = scoring_of(
                scorer, {"sample_weight": weights}, run.data, self.error_score
            )
        return fits

    def _scorers_take_weights(self) -> bool:
        """Without routing, a search weights its scores too."""
        is_several = isinstance(self.scorer_, dict)
        scorers = self.scorer_ if is_several else {"": self.scorer_}
        unweighted = {name: each for name, each in scorers.items() if not accepts_weights(each)}
        for name, each in unweighted.items():
            warnings.warn(
                f"The scoring {name}{'=' * is_several}{each} does not support sample_weight, so "
                "the fits are weighted and these scores are not.",
                stacklevel=5,
            )
        return len(unweighted) < len(scorers)

    def _check_refit(self, metrics: Any) -> None:
        names_one = isinstance(self.refit, str) and self.refit in metrics
        if not names_one and self.refit is not False and not callable(self.refit):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
                f"callable to refit with, or to False. The keys are {list(metrics)}; "
                f"{self.refit!r} was passed."
            )

    def _watch(self) -> Any:
        announce = announcer(self.verbose, self.n_splits_, self.return_train_score)

        def watch(record: FoldRecord) -> None:
            if isinstance(record.test, dict):  # a callable shows its metrics only now
                self._check_refit(record.test)
            if announce:
                announce(record)

        return watch

    def _choose(self, set_up: _SetUp) -> Plan[None]:
        fits, splitting, job = set_up
        named = self.refit if isinstance(self.refit, str) else None
        is_several = isinstance(self.scorer_, dict) or callable(self.scoring)
        plan = race(fits.run, job, named if is_several else None) if self.race else whole(job)
        records = yield from plan
        failures = (each.failure for each in records.values() if each.failure)
        if self.error_score == "raise" and (failure := next(failures, None)):
            raise RuntimeError(failure.traceback or failure.message)  # fails an outer fold
        table = self._table = SearchTable(
            title_of(self),
            job.candidates,
            records,
            splitting.scheme,
            fits.run.summary,
            scales_of(fits.scoring, self.estimator),
            train_scores=self.return_train_score,
            is_race=self.race,
        )
        report_failures(table.records.values(), self.error_score)
        self.multimetric_ = table.is_multimetric
        table.metric = named if named and self.multimetric_ else table.metric
        results = table.cv_results()
        table.require_a_score(results, [table.metric] if named else table.metrics)
        self.cv_results_ = results
        if self.refit or not self.multimetric_:
            self.best_index_ = table.best = self._best_index(table.metric)
            self.best_params_ = job.candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = results[f"mean_test_{table.metric}"][self.best_index_]

    def _best_index(self, metric: str) -> Any:
        if not callable(self.refit):
            return self.cv_results_[f"rank_test_{metric}"].argmin()
        index = self.refit(self.cv_results_)
        if not isinstance(index, numbers.Integral):
            raise TypeError("best_index_ returned is not an integer")
        if not 0 <= int(index) < len(self.cv_results_["params"]):
            raise IndexError("best_index_ index out of range")
        return index

    def _search_and_refit(self, set_up: _SetUp, reporter: Reporter | None = None) -> Plan[None]:
        with reporter.searching(set_up.job) if reporter else contextlib.nullcontext():
            yield from self._choose(set_up)
        if self.refit:
            job = replace(
                set_up.job,
                recipe=replace(
                    set_up.job.recipe, scoring=None, train_scores=False, keep_model=True
                ),
                splits={REFIT_INDEX: Split.whole(set_up.fits.run.data.n_rows)},
                candidates=[self.best_params_],
                role="refit",
                raises=True,
                finish=None,
            )
            if reporter:
                reporter.refitting(job)
            (record,) = (yield Wave(job)).values()
            self._adopt(record.extras["estimator"], record.fit_time)

    def _adopt(self, refitted: Any, seconds: float) -> None:
        self.best_estimator_, self.refit_time_ = refitted, seconds
        if hasattr(refitted, "feature_names_in_"):
            self.feature_names_in_ = refitted.feature_names_in_

    def _fitted_table(self) -> SearchTable:
        check_is_fitted(self, "cv_results_")
        return self._table

    def __sklearn_clone__(self) -> Any:
        detached = copy.copy(self)  # a Dask client cannot be copied, only shared
        detached.executor = None
        cloned = super(_Search, detached).__sklearn_clone__()  # type: ignore[misc]
        cloned.executor = self.executor
        return cloned

    def __copy__(self) -> Any:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        return {**state, "executor": portable(self.executor)}


class GridSearchCV(_Search, model_selection.GridSearchCV):
    """Try every combination of parameters, doing each piece of work once.

    Has the arguments, methods and fitted attributes of `sklearn.model_selection.GridSearchCV`;
    those below are new or differ. A failed candidate never wins.

    Parameters
    ----------
    n_jobs : int, optional
        None means every core that memory allows, and 1 the caller.
    race : bool, default=False
        Whether to drop candidates that can no longer win. They get NaN for the folds that they
        did not run, are marked in `cv_results_["dropped"]`, and rank last. Of several
        metrics, the race is by the one that `refit` names, else by the first.
    executor : Executor, str, Dask client or cluster, optional
        Where and how the folds and the refit run.

    Attributes
    ----------
    corrected_score_ : float
        `best_score_` without the optimism of having chosen the best.

    See Also
    --------
    result, report, to_frame, plot
    """

    _parameter_constraints = {
        **model_selection.GridSearchCV._parameter_constraints,
        "race": ["boolean"],
        "executor": "no_validation",
    }

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
        race: bool = False,
        executor: Any = None,
    ) -> None:
        _store_arguments(self, locals())

    def _candidates(self) -> list[dict[str, Any]]:
        return list(model_selection.ParameterGrid(self.param_grid))


class RandomizedSearchCV(_Search, model_selection.RandomizedSearchCV):
    """Try `n_iter` sampled settings, doing each piece of work once.

    Has the arguments, methods and fitted attributes of
    `sklearn.model_selection.RandomizedSearchCV`, and all that foldpar's `GridSearchCV` adds.
    """

    _parameter_constraints = {
        **model_selection.RandomizedSearchCV._parameter_constraints,
        "race": ["boolean"],
        "executor": "no_validation",
    }

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
        race: bool = False,
        executor: Any = None,
    ) -> None:
        _store_arguments(self, locals())

    def _candidates(self) -> list[dict[str, Any]]:
        options = {"n_iter": self.n_iter, "random_state": self.random_state}
        return list(model_selection.ParameterSampler(self.param_distributions, **options))


def _store_arguments(search: Any, arguments: dict[str, Any]) -> None:
    vars(search).update({name: value for name, value in arguments.items() if name != "self"})
