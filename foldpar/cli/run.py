"""`foldpar run`."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NamedTuple

from sklearn.base import clone

import foldpar
from foldpar.cli.json_output import as_json
from foldpar.cli.models import Model, prepare
from foldpar.cli.outputs import check_outputs, out_of_fold, save_table
from foldpar.cli.problem import Problem
from foldpar.cli.saving import save_model
from foldpar.planning.refitting import refit
from foldpar.records import Failure
from foldpar.report.folds import WHERE_TRACEBACKS_ARE
from foldpar.results.cv_result import CVResult
from foldpar.wording import counted, plain


class Outcome(NamedTuple):
    shown: Any  # what is printed
    drawn: Any  # what is plotted
    results: dict[str, CVResult]  # the best first
    failures: list[Failure]
    details: dict[str, Any]  # for the JSON
    winner: Any = None  # unfitted


def run_command(options: Any) -> bool:
    """Returns whether every fold gave a score."""
    executor = executor_of(options)
    check_outputs(
        [options.data], plot=options.plot, predictions=options.predictions, save=options.save
    )
    if options.race and not options.grids:
        raise ValueError("--race needs a --grid to race.")
    with output_diverted() if options.as_json else contextlib.nullcontext():
        problem, models, scoring = prepare(options)
        print(*map(plain, problem.notes), "", sep="\n", flush=True)
        outcome = _Job(problem, scoring, executor, options).run(models)
    has_succeeded = present(outcome, problem, options)
    if options.save:
        _save(outcome, problem, executor, options)
    return has_succeeded


def _save(outcome: Outcome, problem: Problem, executor: foldpar.Executor, options: Any) -> None:
    with output_diverted() if options.as_json else contextlib.nullcontext():
        data = problem.X, problem.y, problem.groups
        save_model(refit(outcome.winner, *data, problem.splitter, executor), problem, options)
        name, n_rows = next(iter(outcome.results)), counted(len(problem.y), "row")
        print(plain(f"Saved {name}, refitted on {n_rows}, to {options.save}."))


def present(outcome: Outcome, problem: Problem, options: Any) -> bool:
    """Print and write what was asked for. Returns whether every fold gave a score."""
    if options.as_json:
        print(as_json(_facts(outcome, problem, options), indent=2))
    else:
        print(str(outcome.shown).replace(WHERE_TRACEBACKS_ARE, "--json gives the tracebacks."))
    if options.predictions:
        save_table(out_of_fold(outcome.results, problem), options.predictions)
    if options.plot:
        outcome.drawn.plot().figure.savefig(options.plot, dpi=120)
    scores = (v for each in outcome.results.values() for f in each.folds for v in f.scores.values())
    return not outcome.failures and not any(map(math.isnan, scores))


def executor_of(options: Any) -> foldpar.Executor:
    if options.scheduler and options.backend not in ("auto", "dask"):
        raise ValueError(f"--scheduler contradicts --backend {options.backend}.")
    if options.equivalent and not options.share_work:
        raise ValueError("--equivalent contradicts --no-share-work.")
    names = ("fold_timeout", "retries", "checkpoint", "random_state", "fresh_workers")
    return foldpar.Executor(
        address_of(options.scheduler) or options.backend,
        n_jobs=options.jobs,
        share_work="equivalent" if options.equivalent else options.share_work,
        devices=options.devices or None,
        progress="auto" if options.progress is None else options.progress,
        **{name: getattr(options, name) for name in names},
    )


def address_of(scheduler: str | None) -> str | None:
    return scheduler if not scheduler or "://" in scheduler else f"tcp://{scheduler}"


@contextlib.contextmanager
def output_diverted() -> Iterator[None]:
    """Send standard output to standard error: also that of native code and of workers."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def search_outcome(name: str, search: Any, best: int, prefix: str = "") -> Outcome:
    candidates = search.cv_results_["params"]
    failures = [each for index in range(len(candidates)) for each in search.result(index).failures]
    details = {
        "best_params": {key.removeprefix(prefix): value for key, value in candidates[best].items()},
        "corrected_score": search.corrected_score_,
    }
    shown = f"{search.report()}".replace(prefix, "")
    return Outcome(shown, search, {name: search.result(best)}, failures, details)


class _Job:
    def __init__(self, problem: Problem, scoring: Any, executor: Any, options: Any) -> None:
        self._problem, self._options = problem, options
        self._metric = scoring[0] if scoring else "score"
        self._common = {"cv": problem.splitter, "scoring": scoring, "executor": executor}

    def run(self, models: dict[str, Model]) -> Outcome:
        if len(models) > 1:
            return self._compare(models)
        ((name, model),) = models.items()
        if model.grid:
            return self._search(name, model)
        result = self._validate(model.estimator)
        return Outcome(result, result, {name: result}, result.failures, {}, model.estimator)

    def _method(self, estimator: Any) -> str | None:
        has_chances = self._problem.has_classes and hasattr(estimator, "predict_proba")
        return self._options.predictions and ("predict_proba" if has_chances else "predict")

    def _validate(self, estimator: Any) -> CVResult:
        problem, method = self._problem, self._method(estimator)
        options = {"groups": problem.groups, "return_predictions": method, **self._common}
        return foldpar.cross_validate(estimator, problem.X, problem.y, **options)

    def _search(self, name: str, model: Model) -> Outcome:
        problem = self._problem
        options = {"race": self._options.race, "return_predictions": self._method(model.estimator)}
        search = foldpar.GridSearchCV(
            model.estimator, model.grid, refit=False, **options, **self._common
        )
        search.fit(problem.X, problem.y, groups=problem.groups)
        best = int(search.cv_results_[f"rank_test_{self._metric}"].argmin())
        winner = clone(model.estimator).set_params(**search.cv_results_["params"][best])
        return search_outcome(name, search, best, model.prefix)._replace(winner=winner)

    def _compare(self, models: dict[str, Model]) -> Outcome:
        """A model with a grid is tuned inside each fold, so that the comparison is fair."""
        problem = self._problem
        estimators = {
            name: self._nested(each) if each.grid else each.estimator
            for name, each in models.items()
        }
        if self._options.predictions:
            comparison = foldpar.compare(
                {name: self._validate(each) for name, each in estimators.items()}
            )
        else:
            data = problem.X, problem.y
            comparison = foldpar.compare(estimators, *data, groups=problem.groups, **self._common)
        results = {name: comparison.results[name] for name in comparison.ranking}
        details = {
            "ranking": comparison.ranking,
            "models": {name: {"metrics": _metrics(each)} for name, each in results.items()},
            "differences": {
                name: comparison.differences[name, comparison.best]._asdict()
                for name in comparison.ranking[1:]
            },
        }
        failures = [failure for each in results.values() for failure in each.failures]
        return Outcome(
            comparison, comparison, results, failures, details, estimators[comparison.best]
        )

    def _nested(self, model: Model) -> Any:
        cv = self._problem.splitter
        scoring = self._metric if self._common["scoring"] else None
        return foldpar.GridSearchCV(
            model.estimator, model.grid, cv=cv, scoring=scoring, race=self._options.race
        )


def _metrics(result: CVResult) -> dict[str, Any]:
    metrics = {}
    for name in result.metrics:
        summary = result.summary(name)
        metrics[name] = {
            **{key: getattr(summary, key) for key in ("mean", "variance", "std", "standard_error")},
            "interval": summary.interval() if summary.method else None,
            "folds": result[f"test_{name}"].tolist(),
        }
    return metrics


def _facts(outcome: Outcome, problem: Problem, options: Any) -> Any:
    name, result = next(iter(outcome.results.items()))
    return {
        "model": name,
        "metrics": _metrics(result),
        **outcome.details,
        "failures": [
            {key: getattr(each, key) for key in ("fold", "kind", "message", "traceback")}
            for each in outcome.failures
        ],
        "rows": len(problem.y),
        "rows_without_target": len(problem.lines) - len(problem.y),
        "dropped_rows": problem.dropped,
        "task": "classes" if problem.has_classes else "numbers",
        "random_state": options.random_state,
        "run": asdict(result.run),
    }
