"""What all calls on an estimator have in common: from arguments to a job."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from foldpar.api.routing import route, scoring_of
from foldpar.api.run import Run
from foldpar.api.splitting import Splitting, choose_splitter, classes_to_watch, split
from foldpar.records import FoldRecord, NoScoreError, by_metric
from foldpar.tasks.data import check_kernel
from foldpar.tasks.estimator import EstimatorRecipe
from foldpar.tasks.job import Job
from foldpar.tasks.recipe import Params, Recipe
from foldpar.tasks.sharing.rule import Spec


def title_of(estimator: Any) -> str:
    if isinstance(estimator, Pipeline) and estimator.steps:
        return f"Pipeline({title_of(estimator.steps[-1][1])})"
    inner = getattr(estimator, "estimator", None)
    is_wrapper = hasattr(inner, "fit") and not hasattr(estimator, "n_estimators")
    return type(estimator).__name__ + (f"({title_of(inner)})" if is_wrapper else "")


def job_of(
    run: Run, recipe: Recipe, splitting: Splitting, seed: int, error_score: Any, **options: Any
) -> Job:
    raises = error_score == "raise"
    return Job(
        recipe,
        run.data.shipped,
        splitting.splits,
        seed,
        run.title,
        chronology=splitting.chronology,
        failed_score=math.nan if raises else error_score,
        raises=raises,
        **options,
    )


class Fits:
    """An estimator with its splitter, scorer and metadata."""

    def __init__(
        self,
        run: Run,
        owner: Any,
        estimator: Any,
        *,
        cv: Any,
        scorer: Any,
        params: Params | None,
        error_score: Any,
        method: str = "fit",
    ) -> None:
        data = run.data
        self.run, self.estimator, self.error_score = run, clone(estimator), error_score
        if get_tags(estimator).input_tags.pairwise:
            _check_kernel_at_hand(data.X)
        self.splitter = choose_splitter(
            cv, data.y, data.groups, classifies=is_classifier(estimator)
        )
        self.routed = route(owner, estimator, self.splitter, scorer, params, data.groups, method)
        self.scoring = scorer and scoring_of(scorer, self.routed.score, data, error_score)

    def split(self) -> Splitting:
        X, y = self.run.data.X, self.run.data.y
        with self.run.draws.of("splits"):
            return split(
                self.splitter, X, y, self.routed.split, classes_to_watch(self.estimator, y)
            )

    def recipe(self, **options: Any) -> EstimatorRecipe:
        fit_params = self.run.data.metadata(self.routed.fit)
        share_work = self.run.executor.share_work
        return EstimatorRecipe(
            self.estimator, fit_params, self.scoring, share_work=share_work, **options
        )

    def job(self, recipe: Recipe, splitting: Splitting, seed: int, **options: Any) -> Job:
        job = job_of(self.run, recipe, splitting, seed, self.error_score, **options)
        job.title = title_of(self.estimator)
        job.failed_score = self.scoring.failed if self.scoring else job.failed_score
        # A misspelt parameter should not wait for its turn in a worker.
        for params in {tuple(each): each for each in job.candidates if each}.values():
            Spec(self.estimator, params).build()
        return job


def _check_kernel_at_hand(X: Any) -> None:
    if getattr(X, "shape", (1, 1))[1:] != (0,):  # else it is on a cluster
        check_kernel(X)


def fill_in_failures(records: Sequence[FoldRecord]) -> None:
    """A function names its metrics only by succeeding. Give those names to the failures too."""
    named = dict.fromkeys(k for each in records if isinstance(each.test, dict) for k in each.test)
    for record in records if named else ():
        for part in ("test", "train"):
            scores = getattr(record, part)
            if isinstance(scores, dict):
                if len(scores) < len(named):
                    setattr(record, part, {k: scores.get(k, float("nan")) for k in named})
            elif scores is not None:
                setattr(record, part, dict.fromkeys(named, scores))


def report_failures(records: Iterable[FoldRecord], error_score: Any, *, fatal: bool = True) -> None:
    """Warn once of all failed fits. If none succeeded and that is `fatal`, raise."""
    failures = [each.failure for each in records]
    causes = Counter(
        each.traceback or f"{each.kind}: {each.message}\n"
        for each in failures
        if each and each.stage == "fit"
    )
    if not causes:
        return
    details = "\n".join(
        f"{'-' * 80}\n{count} fits failed with the following error:\n{cause}"
        for cause, count in causes.items()
    )
    details = f"\n\nBelow are more details about the failures:\n{details}"
    if fatal and causes.total() == len(failures):
        advice = "No fit raised an error: they were stopped, or their workers died."
        if any(each and each.kind == "error" for each in failures):
            advice = (
                "It is very likely that your model is misconfigured.\n"
                "To debug it, set error_score='raise'."
            )
        raise NoScoreError(f"\nAll the {len(failures)} fits failed.\n{advice}{details}", failures)
    warnings.warn(
        f"\n{causes.total()} fits failed out of a total of {len(failures)}.\nThe score on these "
        f"train-test partitions for these parameters will be set to {error_score}.\nTo debug "
        f"them, set error_score='raise'.{details}",
        FitFailedWarning,
        stacklevel=3,
    )


def announcer(verbose: int, n_splits: int, train: bool) -> Callable[[FoldRecord], None] | None:
    """Prints a line for each finished fit, in the form of scikit-learn's `verbose`."""

    def announce(record: FoldRecord) -> None:
        words = [", ".join(f"{key}={value}" for key, value in sorted(record.params.items())) + ";"]
        trained = by_metric(record.train) if train and record.train is not None else {}
        for name, score in sorted(record.scores.items()) if verbose > 2 else ():
            text = f"train={trained[name]:.3f}, test={score:.3f}" if trained else f"{score:.3f}"
            if isinstance(record.test, dict):
                words.append(f"{name}: ({'' if trained else 'test='}{text})")
            else:
                words.append(f"score=({text})" if trained else f"score={text}")
        words.append(f"total time={record.fit_time + record.score_time:6.1f}s")
        position = f" {record.index + 1}/{n_splits}" if verbose > 2 else ""
        print(f"[CV{position}] END", " ".join(words).lstrip("; "))

    return announce if verbose > 1 else None
