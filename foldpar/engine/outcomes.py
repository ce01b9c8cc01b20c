"""Make a fold's record from what a worker sent, or from the want of it."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from foldpar.errors import CannotTravel
from foldpar.records import Failure, FoldRecord
from foldpar.tasks.job import Job
from foldpar.tasks.recipe import Outcome
from foldpar.tasks.runner import Pickled, Step


class RemoteTraceback(Exception):
    """Shows where an exception was raised in a worker."""


def unpickled(outcome: Outcome, originals: dict[int, Any]) -> Outcome:
    extras, failure = outcome.extras, outcome.failure
    if extras is None and failure is None:
        return outcome
    if isinstance(extras, Pickled):
        try:
            extras = extras.open(originals)
        except Exception as error:
            unreadable = CannotTravel(f"A result cannot be unpickled in the caller: {error!r}.")
            failure = Failure.of(unreadable, outcome.split, "setup")
    if failure and isinstance(failure.exception, Pickled):
        raised = None
        with contextlib.suppress(Exception):  # its text and traceback came separately
            raised = failure.exception.open(originals)
        failure = replace(failure, exception=raised)
    return outcome._replace(extras=extras, failure=failure)


def record_of(job: Job, outcome: Outcome, step: Step, position: int, worker: str) -> FoldRecord:
    """The outcomes of one step share its time, and the first has its warnings."""
    # Its exception's traceback would keep the fold's data alive.
    failure = outcome.failure and replace(outcome.failure, exception=None)
    is_unfitted = failure is not None and failure.stage == "fit"
    seconds = step.seconds / max(len(step.outcomes), 1)
    return FoldRecord(
        outcome.candidate,
        outcome.split,
        job.failed_score if is_unfitted else outcome.test,
        job.failed_score if is_unfitted else outcome.train,
        outcome.fit_time,
        outcome.score_time,
        failure,
        outcome.extras,
        outcome.fits_saved,
        step.started + position * seconds,
        seconds,
        worker,
        () if position else step.warnings,
        job.candidates[outcome.candidate],
        was_random=step.was_random,
    )


def exception_of(failure: Failure) -> BaseException:
    if failure.kind != "error":
        kind = TimeoutError if failure.kind == "timeout" else RuntimeError
        return kind(f"Fold {failure.fold}: {failure.message}.")
    error: BaseException = failure.exception or RuntimeError(failure.message)
    if error.__traceback__ is None:
        error.__cause__ = RemoteTraceback(f"\n{failure.traceback}")
    return error
