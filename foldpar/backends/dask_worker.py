"""What runs on a Dask worker: it keeps the data, and lends each batch a process of its own.

A fit in the worker itself could not be stopped, and its crash would take others' tasks along.
Arguments and replies are built-in types, so that the scheduler needs no foldpar.
"""

from __future__ import annotations

import functools
import importlib.metadata
import platform
import sys
import time
from typing import Any

from distributed import get_worker

import foldpar
from foldpar.backends import devices
from foldpar.backends.pool import pool, surroundings
from foldpar.backends.seating import seat
from foldpar.backends.slot import Ending, Order

_CHECK_SECONDS = 0.05
_unreported: dict[str, list[tuple[str, bytes]]] = {}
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
    """Run one batch to its end."""
    worker = get_worker()
    reply: dict[str, Any] = {"worker": worker.address, "versions": versions(), "messages": []}
    if reply["versions"] != request["versions"]:
        return reply
    try:
        files = pool.files(request["tokens"], deliveries.__getitem__)
    except KeyError:
        return reply | {"lacks_data": True}
    gpus = _gpus(request["devices"], worker) if request["wants_gpu"] else None
    key = worker.get_current_task()

    def is_wanted() -> bool:
        task = worker.state.tasks.get(key)
        is_closing = worker.status.name in ("closing", "closed", "failed")
        return task is not None and task.state != "cancelled" and not is_closing

    order, taken = Order(*request["order"]), None
    ending = Ending("lost", "the Dask worker was closed")
    unreported = _unreported[request["id"]] = []
    try:
        while is_wanted():
            taken = taken or seat(order, files, surroundings(), fresh=request["fresh"], gpus=gpus)
            if taken is None:
                time.sleep(_CHECK_SECONDS)
                continue
            name = f"{worker.address} process {taken.slot.pid}"
            messages = [(name, each) for each in taken.slot.advance(_CHECK_SECONDS)]
            reply["messages"] += messages
            unreported += messages
            if taken.slot.ending is not None:
                ending = taken.slot.ending
                break
    finally:
        _unreported.pop(request["id"], None)
        if taken is not None:
            taken.leave()
    return reply | {"ending": tuple(ending)}


def _gpus(wanted: list[int] | None, worker: Any) -> list[str] | None:
    """The wanted ones among those that this worker sees; if it sees none of them, its own."""
    if wanted == []:
        return []
    declared = int(worker.state.total_resources.get("GPU", 0))
    visible = devices.choose(None) or [str(each) for each in wanted or range(declared)]
    chosen = [visible[each] for each in wanted or () if each < len(visible)]
    return chosen or visible or None


def take_unreported(ids: list[str]) -> dict[str, list[tuple[str, bytes]]]:
    """What these batches have yielded since the last call."""
    taken = {}
    for each in ids:
        waiting = _unreported.get(each, [])
        taken[each] = waiting[:]
        del waiting[: len(taken[each])]
    return taken
