"""From a call's arguments to its jobs."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Literal

import sklearn
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags

from foldpar.engine.loop import note_unshared
from foldpar.internals.sklearn import calls_score_method
from foldpar.planning.call import Call
from foldpar.planning.estimators import can_be_flattened, title_of
from foldpar.planning.routing import is_routing, route, scoring_of
from foldpar.planning.seeds import salts_of_estimators
from foldpar.planning.splitting import Splitting, classes_to_watch, split
from foldpar.recipes.estimator import EstimatorRecipe
from foldpar.records import FoldRecord, Key, Scores
from foldpar.results.scales import scales_of
from foldpar.sharing.candidate import Candidate
from foldpar.sharing.rule import Declined
from foldpar.sharing.steps import params_of, steps_of, unrouted
from foldpar.sharing.tree import SharingTree
from foldpar.tasks.data import FoldData, check_kernel, running_fold
from foldpar.tasks.inner_splits import choose_splitter, parts_that_split
from foldpar.tasks.job import Job
from foldpar.tasks.recipe import Recipe
from foldpar.types import CV, ErrorScore, Estimator, Params, Scorer, ShareWork
from foldpar.wording import shortened

_log = logging.getLogger("foldpar")
_TESTED_SKLEARN = ("1.9.", "1.10.")

OnRecord = Callable[[FoldRecord], object] | None


def job_of(
    call: Call,
    recipe: Recipe,
    splitting: Splitting,
    seed: int,
    candidates: list[Params],
    *,
    title: str,
    failed_score: Scores,
    raises: bool,
    role: Literal["fold", "inner", "refit"] = "fold",
    on_record: OnRecord = None,
    costs_like: Hashable = None,
    notes: Params | None = None,
    part_of: tuple[Job, Key] | None = None,
) -> Job:
    on_fold = call.executor.on_fold if role == "fold" else None

    def both(record: FoldRecord) -> None:
        if notes and "trial" in notes:
            record = replace(record, candidate=notes["trial"])
        for tell in filter(None, (on_record, on_fold)):
            tell(record)

    return Job(
        recipe,
        call.data,
        candidates,
        splitting.splits,
        splitting.chronology,
        seed,
        title,
        role,
        failed_score,
        raises,
        both if on_record or on_fold else None,
        costs_like,
        splitting.scheme,
        notes or {},
        part_of,
    )


class JobBuilder:
    """An estimator with its splitter, scorer and metadata. `owner` is who routes the metadata."""

    def __init__(
        self,
        call: Call,
        owner: object,
        estimator: Estimator,
        *,
        cv: CV,
        scorer: Scorer | None,
        params: Params | None,
        error_score: ErrorScore,
        method: str = "fit",
        score_params: Params | None = None,  # that the scorer gets without routing
    ) -> None:
        data = call.data
        self.call, self.estimator, self.error_score = call, clone(estimator), error_score
        if get_tags(estimator).input_tags.pairwise and not data.is_remote:
            check_kernel(data.X)
        self.splitter = choose_splitter(
            cv, data.y, data.groups, classifies=is_classifier(estimator)
        )
        self.routed = route(owner, estimator, self.splitter, scorer, params, data.groups, method)
        score_params = score_params or self.routed.score
        self.scoring = scoring_of(scorer, score_params, data, error_score) if scorer else None

    def split(self) -> Splitting:
        X, y = self.call.data.X, self.call.data.y
        with self.call.draws.of("splits"):
            return split(
                self.splitter, X, y, self.routed.split, classes_to_watch(self.estimator, y)
            )

    def recipe(self, **options: Any) -> EstimatorRecipe:
        fit_params = self.call.data.metadata(self.routed.fit)
        return EstimatorRecipe(self.estimator, fit_params, self.scoring, **options)

    def job(
        self,
        recipe: Recipe,
        splitting: Splitting,
        seed: int,
        candidates: list[Params] | None = None,
        *,
        outer: FoldData | None = None,  # if it is a search's inside that fold
        share_work: ShareWork = True,
        **options: Any,
    ) -> Job:
        candidates = candidates or [{}]
        # A misspelt parameter should not wait for its turn in a worker.
        for params in {tuple(each): each for each in candidates if each}.values():
            Candidate(self.estimator, params).build()
        if isinstance(recipe, EstimatorRecipe):
            salts = salts_of_estimators(recipe.estimator, candidates, outer or running_fold.get())
            asked = share_work, self.call.executor.share_work
            recipe = replace(
                recipe, salts=salts, is_equivalent=all(asked) and "equivalent" in asked
            )
            recipe = replace(recipe, tree=self._tree(recipe, candidates, all(asked)))
        usual: Params = {
            "title": title_of(self.estimator),
            "failed_score": self.scoring.failed if self.scoring else math.nan,
            "raises": self.error_score == "raise",
        }
        options["notes"] = {"scales": scales_of(self.scoring, self.estimator)} | options.get(
            "notes", {}
        )
        return job_of(self.call, recipe, splitting, seed, candidates, **usual | options)

    def _tree(
        self, recipe: EstimatorRecipe, candidates: list[Params], share_work: bool
    ) -> SharingTree | None:
        reason = None
        if not share_work:
            reason = "share_work=False"
        elif not sklearn.__version__.startswith(_TESTED_SKLEARN):
            reason = f"scikit-learn {sklearn.__version__} has not been tested"
        elif is_routing() and _may_reroute_to_score(recipe):
            reason = "the estimator's own score method gets routed metadata other than weights"
        elif can_be_flattened(recipe.estimator):
            return None  # each candidate is a search, and shares within itself
        elif self.call.data.groups is not None and _splits_inside(recipe.estimator, candidates):
            reason = "a part of the model makes splits of its own, which need each fold's groups"
        if reason:
            note_unshared(self.call.summary, [reason] * (len(candidates) > 1))
            return None
        models = [Candidate(recipe.estimator, params) for params in candidates]
        tree = SharingTree(
            models, recipe.questions, recipe.salts, is_equivalent=recipe.is_equivalent
        )
        note_unshared(self.call.summary, tree.reasons if len(candidates) > 1 else ())
        if len(candidates) > 1 and _log.isEnabledFor(logging.DEBUG) and str(tree):
            _log.debug("Shared in each fold:\n%s", shortened(str(tree), 2000))
        return tree


def _may_reroute_to_score(recipe: EstimatorRecipe) -> bool:
    """A shared fit is scored at its last step, with the metadata under the same names."""
    metrics = recipe.scoring.metrics.values() if recipe.scoring else ()
    names = {name for each in metrics if calls_score_method(each.scorer) for name in each.params}
    steps, plain = steps_of(Candidate(recipe.estimator, {})), dict.fromkeys(names, 0)
    if not names <= {"sample_weight"}:
        return True
    try:
        found = unrouted(recipe.estimator, steps, "score", plain)
    except Declined:
        return True
    return params_of(steps[-1].name, found) != plain


def _splits_inside(estimator: Estimator, candidates: list[Params]) -> bool:
    values = {id(value): value for params in candidates for value in params.values()}
    searches_cv = any(name.rpartition("__")[2] == "cv" for each in candidates for name in each)
    return searches_cv or any(map(parts_that_split, [estimator, *values.values()]))
