"""Talk to a Dask cluster from its client's event loop.

Dask's own coroutines are never cancelled here. They share state: one cancelled gather makes every
later `result()` of that client fail, for all who use it.
"""

from __future__ import annotations

import asyncio
import contextlib
import operator
import pkgutil
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from dask.task_spec import Task

from foldpar.backends.dask import worker as dask_worker
from foldpar.backends.dask.outbox import take_questions
from foldpar.internals.dask import ask_for_identity, ask_worker
from foldpar.wording import duration

WATCH_SECONDS = 0.3
_BUSY_SECONDS = 20  # of silence; then the user is told
_SILENCE_SECONDS = 1800  # then the scheduler counts as lost, though its connection is open

_answering: set[str] = set()  # workers that take questions; it outlives a run, as they do


def unattended(request: Awaitable[Any]) -> asyncio.Future[Any]:
    """A request that runs to its end, and may fail quietly once nobody waits for it."""
    future = asyncio.ensure_future(request)
    future.add_done_callback(lambda _: future.cancelled() or future.exception())
    return future


class Cluster:
    def __init__(self, client: Any, place: str, say: Callable[[str], None]) -> None:
        self.client, self.place, self._say = client, place, say
        self.members: set[str] = set()
        self.workers: dict[str, Any] = {}  # those of the members that take tasks
        self.answered_at = 0.0

    async def find_workers(self) -> None:
        """Waits for a scheduler that is busy. Raises if the connection to it is closed."""
        began, has_said, asking = time.monotonic(), False, None
        while asking is None or not asking.done() or asking.exception():
            silence = time.monotonic() - began
            if self.client.status != "running" or silence > _SILENCE_SECONDS:
                is_open = self.client.status == "running"
                cause = f"no answer for {duration(silence)}" if is_open else "the connection closed"
                raise ConnectionError(f"Lost the scheduler of {self.place}: {cause}.")
            if silence > _BUSY_SECONDS and not has_said:
                self._say(f"Waiting for the scheduler of {self.place}, which does not answer.")
                has_said = True
            if asking is not None and asking.done():
                await asyncio.sleep(WATCH_SECONDS)
            if (asking is None or asking.done()) and self.client.scheduler:
                asking = unattended(ask_for_identity(self.client))
            await asyncio.wait([asking or unattended(asyncio.sleep(1))], timeout=WATCH_SECONDS)
        found = asking.result()["workers"]
        self.members, self.answered_at = set(found), time.monotonic()
        self.workers = {name: each for name, each in found.items() if each["status"] == "running"}

    def submit(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Submit "module:function" by name: the scheduler, which unpickles tasks, may lack it."""
        key = f"foldpar-{function.rpartition(':')[2]}-{uuid.uuid4().hex}"
        found = Task(None, pkgutil.resolve_name, function)
        return self.client.submit(operator.call, found, *arguments, key=key, **options)

    def ask_for_a_worker(self) -> Any:
        """A task that no worker can take. While it is kept, an adaptive cluster tries to grow."""
        # It shares the name of real tasks, by whose length Dask judges how many workers would pay.
        key, nobody = f"foldpar-run-{uuid.uuid4().hex}", {"foldpar-wants-more-workers": 1}
        return self.client.submit(int, key=key, resources=nobody)

    async def result(self, future: Any, check: Callable[[bool], None]) -> Any:
        """Wait for a task, and release it. Cancelling this, or an error from `check`, stops it.

        `check` is told whether the task is done.
        """
        fetching = unattended(future)
        try:
            while not (await asyncio.wait([fetching], timeout=WATCH_SECONDS))[0]:
                check(future.done())
            with import_errors_explained():
                return fetching.result()
        finally:
            if future.done() and not fetching.done():  # or Dask would log the result as lost
                await asyncio.wait([fetching], timeout=WATCH_SECONDS)
            future.release()

    async def begun_at(self, name: str) -> float | None:
        """When a batch began its first fit, by the clock of a worker that can no longer say."""
        events = await asyncio.shield(unattended(self.client.get_events(dask_worker.BEGUN)))
        return next((float(when) for when, each in events if each == name), None)

    async def ask(self, worker: str, operation: str, **arguments: Any) -> Any:
        """None if the worker cannot be asked. `Client.run` would log each time."""
        answer = None
        with contextlib.suppress(OSError, KeyError):
            if worker not in _answering:
                teaching = self.client.run(take_questions, workers=[worker], on_error="ignore")
                _answering.update(await asyncio.shield(unattended(teaching)))
            if worker in _answering and self.client.scheduler:
                asking = ask_worker(self.client, worker, {"op": operation, **arguments})
                answer = (await asyncio.shield(unattended(asking))).get(worker)
        if answer is None:
            _answering.discard(worker)
        return answer


@contextlib.contextmanager
def import_errors_explained() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise RuntimeError(
            f"A Dask worker cannot import foldpar or what it needs ({error}). Install the caller's "
            "version of foldpar in the environment of every worker, and restart them."
        ) from None
