"""What runs on a Dask worker: it keeps the data, and lends each batch a process of its own.

A fit in the worker itself could not be stopped, and its crash would take others' tasks along.
Arguments and replies are built-in types, so that the scheduler needs no foldpar.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.metadata
import platform
import sys
import threading
import time
from collections.abc import Callable
from types import MethodType
from typing import Any

from distributed import get_worker
from distributed.protocol import to_serialize

import foldpar
from foldpar.backends import devices
from foldpar.backends.parcel_file import ParcelFile
from foldpar.backends.pool import pool, surroundings
from foldpar.backends.seating import Seat, seat
from foldpar.backends.slot import Ending, Order, wind_down

HEAD_START, ABANDON, UNREPORTED = "foldpar_head_start", "foldpar_abandon", "foldpar_unreported"
_CHECK_SECONDS = 0.05
_TASK_DUE_SECONDS = 1  # after a head start; without one, the caller is taken to have gone

_visits: dict[str, _Visit] = {}
_ahead: dict[str, _Visit] = {}  # those that no task has taken over yet
_installed_version = functools.cache(importlib.metadata.version)


def versions() -> dict[str, str]:
    """What must be the same on both sides for pickles to load and scores to agree."""
    loaded = getattr(sys.modules.get("sklearn"), "__version__", None)
    return {
        "Python": platform.python_version().rpartition(".")[0],
        "scikit-learn": loaded or _installed_version("scikit-learn"),
        "foldpar": foldpar.__version__,
    }


class _Visit:
    """One batch on this worker. If it cannot run here, its reply says why, and has no ending."""

    def __init__(self, request: dict[str, Any], deliveries: dict[str, Any], worker: Any) -> None:
        self._request, self._address = request, worker.address
        self._gpus = _gpus(request["devices"], worker) if request["wants_gpu"] else None
        self._files: list[ParcelFile] = []
        self._seat: Seat | None = None
        self._messages: list[tuple[str, bytes]] = []
        self._n_reported = 0
        self._advancing = threading.Lock()
        if versions() == request["versions"]:
            with contextlib.suppress(KeyError):  # the caller will send the data again
                self._files = pool.files(request["tokens"], deliveries.__getitem__)
        _visits[request["id"]] = self

    @property
    def is_over(self) -> bool:
        return not self._files or bool(self._seat and self._seat.slot.ending)

    def advance_while(self, is_wanted: Callable[[], bool]) -> None:
        with self._advancing:
            while not self.is_over and is_wanted():
                self._advance()

    def _advance(self) -> None:
        order, fresh = Order(*self._request["order"]), self._request["fresh"]
        self._seat = self._seat or seat(
            order, self._files, surroundings(), fresh=fresh, gpus=self._gpus
        )
        if self._seat is None:
            time.sleep(_CHECK_SECONDS)
        else:
            name = f"{self._address} process {self._seat.slot.pid}"
            self._messages += [(name, each) for each in self._seat.slot.advance(_CHECK_SECONDS)]

    def take_unreported(self) -> list[tuple[str, bytes]]:
        taken = self._messages[self._n_reported :]
        self._n_reported += len(taken)
        return taken

    def leave(self) -> dict[str, Any]:
        """Stop the batch if it is still running, and make the reply."""
        _visits.pop(self._request["id"], None)
        reply = {"worker": self._address, "versions": versions(), "messages": self._messages}
        if self._files:
            ending = self._seat and self._seat.slot.ending
            reply["ending"] = tuple(ending or Ending("lost", "the Dask worker was closed"))
        with self._advancing:
            if self._seat:
                wind_down([self._seat.slot])
                self._seat.leave()
        return reply


def run(request: dict[str, Any], deliveries: dict[str, Any]) -> dict[str, Any]:
    """The Dask task: run one batch to its end."""
    worker = get_worker()
    key = worker.get_current_task()

    def is_wanted() -> bool:
        task = worker.state.tasks.get(key)
        is_closing = worker.status.name in ("closing", "closed", "failed")
        return task is not None and task.state != "cancelled" and not is_closing

    visit = _ahead.pop(request["id"], None) or _Visit(request, deliveries, worker)
    try:
        visit.advance_while(is_wanted)
    finally:
        reply = visit.leave()
    return reply


def take_questions(dask_worker: Any) -> None:
    dask_worker.handlers[HEAD_START] = MethodType(_head_start, dask_worker)
    dask_worker.handlers[ABANDON] = _abandon
    dask_worker.handlers[UNREPORTED] = _unreported


async def _head_start(
    worker: Any, request: dict[str, Any], deliveries: dict[str, Any], seconds: float
) -> Any:
    """With a thread to spare, begin a batch ahead of its task. If it ends in time, none comes."""
    state, name = worker.state, request["id"]
    if state.executing_count + len(_ahead) >= state.nthreads or worker.status.name != "running":
        return False
    deadline = time.monotonic() + seconds
    try:
        visit = _ahead[name] = _Visit(request, deliveries, worker)
    except OSError:  # its task will say why
        return False
    worker.loop.call_later(seconds + _TASK_DUE_SECONDS, _abandon, [name])
    await asyncio.to_thread(
        visit.advance_while, lambda: name in _ahead and time.monotonic() < deadline
    )
    if visit.is_over and _ahead.pop(name, None) is visit:
        return to_serialize(visit.leave())
    return False


async def _abandon(ids: list[str]) -> bool:
    """Stop those of these batches that had a head start, and that no task has taken over."""
    visits = filter(None, [_ahead.pop(name, None) for name in ids])
    await asyncio.gather(*(asyncio.to_thread(each.leave) for each in visits))
    return True


def _unreported(ids: list[str]) -> Any:
    """What these batches have yielded since the last question."""
    found = {name: _visits.get(name) for name in ids}
    return to_serialize({name: each.take_unreported() for name, each in found.items() if each})


def _gpus(wanted: list[int] | None, worker: Any) -> list[str] | None:
    """The wanted ones among those that this worker sees; if it sees none of them, its own."""
    if wanted == []:
        return []
    declared = int(worker.state.total_resources.get("GPU", 0))
    visible = devices.choose(None) or [str(each) for each in wanted or range(declared)]
    chosen = [visible[each] for each in wanted or () if each < len(visible)]
    return chosen or visible or None
