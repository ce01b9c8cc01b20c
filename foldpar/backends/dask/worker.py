"""What runs on a Dask worker: it keeps the data, and lends each batch a process of its own.

A fit in the worker itself could not be stopped, and its crash would take others' tasks along.
Arguments and replies are built-in types, so that the scheduler needs no foldpar.
"""

from __future__ import annotations

import functools
import importlib.metadata
import os
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

from distributed import get_worker

import foldpar
from foldpar.backends.dask.outbox import Outbox, outboxes
from foldpar.backends.process import devices
from foldpar.backends.process.payload_file import PayloadFile
from foldpar.backends.process.pieces import YIELDED
from foldpar.backends.process.pool import pool, surroundings
from foldpar.backends.process.slot import wind_down
from foldpar.internals.dask import declared_gpus, is_still_wanted
from foldpar.project.importer import FOLDER_VARIABLE

BEGUN = "foldpar-begun"  # a topic in the scheduler's log of events
_CHECK_SECONDS = 0.05
_TALKING_SECONDS = 0.01  # once a fit has reported, for it may be waiting for an answer

_installed_version = functools.cache(importlib.metadata.version)


def versions() -> dict[str, str]:
    """What must be the same on both sides for pickles to load and scores to agree."""
    loaded = getattr(sys.modules.get("sklearn"), "__version__", None)
    return {
        "Python": platform.python_version().rpartition(".")[0],
        "scikit-learn": loaded or _installed_version("scikit-learn"),
        "foldpar": foldpar.__version__,
    }


def run(request: dict[str, Any], deliveries: dict[str, Any]) -> dict[str, Any]:
    """The Dask task. If the batch cannot run here, the reply has no ending."""
    worker = get_worker()
    key = worker.get_current_task()
    reply = {"worker": worker.address, "versions": versions()}
    # Dask moves tasks, also those that had begun. Only the caller starts a batch again.
    if worker.address != request["worker"] or versions() != request["versions"]:
        return reply
    try:
        files = pool.files(request["tokens"], deliveries.__getitem__)
    except KeyError:  # the caller will send the data again
        return reply

    def is_wanted() -> bool:
        return is_still_wanted(worker, key)

    outbox = outboxes[request["id"]] = Outbox()
    try:
        ending = _run_in_a_slot(request, files, worker, outbox, is_wanted)
    finally:
        del outboxes[request["id"]]
    return reply | {"ending": ending, "news": outbox.news()}


def _run_in_a_slot(
    request: dict[str, Any],
    files: list[PayloadFile],
    worker: Any,
    outbox: Outbox,
    is_wanted: Callable[[], bool],
) -> tuple[Any, ...] | None:
    options = {
        "fresh": request["fresh"],
        "gpus": _gpus(request["devices"], worker) if request["wants_gpu"] else None,
        # That directory is on the search path, so the name must not be one of a package.
        "variables": {FOLDER_VARIABLE: os.path.join(worker.local_directory, "foldpar-files")},
    }
    (run, n_threads, time_limit), slot, has_begun = request["batch"], None, False
    try:
        while is_wanted():
            if slot is None and (slot := pool.take(n_threads, surroundings(), **options)):
                slot.begin(run, n_threads, time_limit, files)
            if slot is None:
                time.sleep(_CHECK_SECONDS)
            elif outbox.has_room.wait(_CHECK_SECONDS):
                outbox.process = slot.pid
                while outbox.answers:
                    answer = outbox.answers.popleft()
                    slot.cancel() if answer is None else slot.answer(answer)
                seconds = _CHECK_SECONDS if outbox.last_told < 0 else _TALKING_SECONDS
                outbox.add(pieces := slot.advance(seconds))
                if slot.ending:
                    return tuple(slot.ending)
                if not has_begun and (has_begun := any(each[:1] == YIELDED for each in pieces)):
                    worker.log_event(BEGUN, request["id"])  # this worker may be gone in a moment
        return None
    finally:
        if slot:
            wind_down([slot])
            pool.give_back(slot)


def _gpus(wanted: list[int] | None, worker: Any) -> list[str] | None:
    """The wanted ones among those that this worker sees; if it sees none of them, its own."""
    if wanted == []:
        return []
    declared = declared_gpus(worker)
    visible = devices.choose(None) or [str(each) for each in wanted or range(declared)]
    chosen = [visible[each] for each in wanted or () if each < len(visible)]
    return chosen or visible or None
