"""From the arguments of `run_folds` and `search_folds` to their jobs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Collection
from typing import Any

from foldpar.internals.python import signature_of
from foldpar.planning.announcing import report_failures
from foldpar.planning.call import Call
from foldpar.planning.jobs import job_of
from foldpar.planning.seeds import salts_of_functions
from foldpar.planning.splitting import split
from foldpar.recipes.fold import Fold
from foldpar.recipes.function import FunctionRecipe
from foldpar.records import FoldRecord
from foldpar.report.document import failure_lines
from foldpar.tasks.carving import class_codes
from foldpar.tasks.inner_splits import choose_splitter, is_fold_count
from foldpar.tasks.job import Job
from foldpar.types import CV, ErrorScore, Params


class NoDecidingMetric(ValueError):
    """A search's function returned scores, and `metric` names none of them."""

    def __str__(self) -> str:
        names, metric = self.args
        return (
            f"The function returned the scores {names}, and metric={metric!r}. Name the one "
            f"that decides, such as metric={names[0]!r}. For a loss, add greater_is_better=False."
        )


def name_of(function: Any) -> str:
    if not callable(function):
        raise TypeError(
            f"Expected a function that takes a Fold; got {function!r:.60}. For an estimator, "
            "use cross_validate or GridSearchCV."
        )
    try:
        signature_of(function).bind("fold")
    except TypeError as error:
        raise TypeError(f"The function must take one argument, the Fold: {error}.") from None
    except ValueError:
        pass  # native functions have no signature
    return str(getattr(function, "__name__", type(function).__name__))


class FunctionJobs:
    """Splits the data at once. A search gives `notes`."""

    def __init__(
        self,
        call: Call,
        function: Callable[[Fold], object],
        cv: CV,
        error_score: ErrorScore,
        notes: Params,
    ) -> None:
        if isinstance(error_score, str) and error_score != "raise":
            raise ValueError(f'error_score must be a number or "raise"; got {error_score!r}.')
        self._call, self._function, self._error_score = call, function, error_score
        self._notes, self._has_said = notes, False
        X, y, groups = call.data.X, call.data.y, call.data.groups
        classes = class_codes(y)
        y = classes if is_fold_count(cv) else y  # one-hot rows too are stratified
        self.splitter = choose_splitter(cv, y, groups, classifies=classes is not None)
        with call.draws.of("splits"):
            self.splitting = split(self.splitter, X, y, {"groups": groups}, classes)
        self.seed = call.draws.seed()

    def job(self, candidates: list[Params], **options: Any) -> Job:
        failed = math.nan if isinstance(self._error_score, str) else self._error_score
        return job_of(
            self._call,
            FunctionRecipe(self._function, salts_of_functions(candidates), failed),
            self.splitting,
            self.seed,
            candidates,
            title=self._call.title,
            failed_score=failed,
            raises=self._error_score == "raise",
            on_record=self._watch,
            notes=self._notes | options.pop("notes", {}),
            **options,
        )

    def _watch(self, record: FoldRecord) -> None:
        if self._notes and record.failure is None:
            self._check_metric(record)
        elif record.failure and record.failure.stage == "score" and not self._has_said:
            self._has_said = True  # at once, since all later folds may end so too
            self._call.say(f"Fold {record.index} has ended, but: {record.failure.message}")

    def _check_metric(self, record: FoldRecord) -> None:
        names, metric = list(record.scores), self._notes["metric"]
        if self._notes["prune"] and not isinstance(record.test, dict):
            return  # then it names what is reported
        if metric not in names if metric else len(names) > 1:
            raise NoDecidingMetric(names, metric)

    def report(self, records: Collection[FoldRecord]) -> None:
        """Warn of what went wrong; raise if nothing at all came back."""
        report_failures(records, self._error_score)
        slips = [each.failure for each in records if each.failure and each.failure.stage == "score"]
        has_nothing = not any(each.history or each.dir or each.kept for each in records)
        if len(slips) == len(records) and has_nothing and not any(each.spared for each in slips):
            raise TypeError(slips[0].message.removeprefix("TypeError: "))
        if slips:
            lines = ["Parts of results are missing.", *failure_lines(slips)]
            warnings.warn("\n".join(lines), stacklevel=3)
