"""Make a fold's record from what a worker sent, or from the want of it."""

from __future__ import annotations

import contextlib
import pickle
from dataclasses import replace
from typing import Any

from foldpar.errors import CannotTravel
from foldpar.records import Failure, FoldRecord
from foldpar.tasks.job import Job
from foldpar.tasks.leaving import Pickled, lacking_a_part
from foldpar.tasks.recipe import Outcome
from foldpar.tasks.runner import Step


class RemoteTraceback(Exception):
    """Shows where an exception was raised in a worker."""


def unpickled(job: Job, outcome: Outcome, originals: dict[int, Any]) -> Outcome:
    extras, failure = outcome.extras, outcome.failure
    if extras is None and failure is None:
        return outcome
    if isinstance(extras, Pickled):
        try:
            extras = extras.open(originals)
        except Exception as error:
            cause = f"cannot be unpickled in the caller: {error!r}."
            if job.recipe.talks:
                unkept = pickle.UnpicklingError(f"What the fold kept {cause}")
                extras, failure = None, lacking_a_part(outcome, unkept).failure
            else:
                failure = Failure.of(CannotTravel(f"A result {cause}"), outcome.split, "setup")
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
    failure = None if outcome.pruned else failure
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
        pruned=outcome.pruned,
    )


def exception_of(failure: Failure) -> BaseException:
    if failure.kind != "error":
        kind = TimeoutError if failure.kind == "timeout" else RuntimeError
        return kind(f"Fold {failure.fold}: {failure.message}.")
    error: BaseException = failure.exception or RuntimeError(failure.message)
    if error.__traceback__ is None:
        error.__cause__ = RemoteTraceback(f"\n{failure.traceback}")
    return error
