"""Make outcomes fit to leave a worker."""

from __future__ import annotations

import contextlib
import pickle
from dataclasses import replace
from typing import Any, NamedTuple

from foldpar.errors import CannotTravel
from foldpar.project.importer import importer
from foldpar.records import Failure, by_metric
from foldpar.tasks.environment import Environment
from foldpar.tasks.recipe import Outcome
from foldpar.transport.pickling import counterparts, dump_result
from foldpar.transport.unpicklable import can_pickle, unpicklable_error


class Pickled(NamedTuple):
    """Opened by the engine: a pickle that fails to load must not break a connection."""

    data: bytes

    def open(self, originals: dict[int, Any]) -> Any:
        with counterparts(originals):
            return pickle.loads(self.data)


def ready_to_leave(outcomes: list[Outcome], place: Environment) -> list[Outcome]:
    if CannotTravel.latest is not None and outcomes:
        failure = Failure.of(CannotTravel.latest, outcomes[0].split, "setup")
        outcomes = [outcomes[0]._replace(failure=failure), *outcomes[1:]]
    if not place.pickles_results:
        return outcomes
    is_optional = type(place) is Environment
    return [pickled(each, place.originals, is_optional=is_optional) for each in outcomes]


def pickled(outcome: Outcome, originals: dict[int, Any], *, is_optional: bool = False) -> Outcome:
    extras, failure = outcome.extras, outcome.failure
    if extras is None and failure is None:
        return outcome
    try:
        extras = extras and Pickled(dump_result(extras, originals))
    except Exception as error:
        if not is_optional and "kept" in extras and (rest := without_unpicklable(outcome)):
            return pickled(rest, originals)
        if not is_optional:
            named = unpicklable_error({"result": extras}, error)
            extras, failure = None, Failure.of(named, outcome.split, "setup")
    if failure is not None and not is_optional:
        raised = None
        with contextlib.suppress(Exception):  # its text and traceback go separately
            raised = Pickled(dump_result(failure.exception, originals))
        text = importer.with_the_callers_paths(failure.traceback)
        failure = replace(failure, traceback=text, exception=raised)
    return outcome._replace(extras=extras, failure=failure)


def without_unpicklable(outcome: Outcome) -> Outcome | None:
    """Leave out the kept objects that cannot be pickled, and say which. None if all can."""
    kept = outcome.extras["kept"]
    lost = {name: thing for name, thing in kept.items() if not can_pickle(thing)}
    try:
        dump_result(lost)
    except Exception as cause:
        said = (str(unpicklable_error({f"kept[{k!r}]": v}, cause)) for k, v in lost.items())
        error = pickle.PicklingError(" ".join(said))
        rest = {name: thing for name, thing in kept.items() if name not in lost}
        return lacking_a_part(outcome, error)._replace(extras={"kept": rest})
    return None


def lacking_a_part(outcome: Outcome, error: Exception) -> Outcome:
    failure = Failure.of_a_part(error, outcome.split, by_metric(outcome.test))
    if first := outcome.failure:
        failure = replace(first, message=f"{first.message} {failure.message}")
    return outcome._replace(failure=failure)
