"""Talk to a Dask cluster from its client's event loop.

Dask's own coroutines are never cancelled here. They share state: one cancelled gather makes every
later `result()` of that client fail, for all who use it.
"""

from __future__ import annotations

import asyncio
import contextlib
import operator
import pkgutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from dask.task_spec import Task

from foldpar.backends import dask_worker

WATCH_SECONDS = 0.3
_SILENCE_SECONDS = 20  # then the scheduler counts as lost

_answering: set[str] = set()  # workers that take questions; it outlives a run, as they do


class Cluster:
    def __init__(self, client: Any, place: str) -> None:
        self.client, self.place = client, place
        self.workers: dict[str, Any] = {}

    async def find_workers(self) -> None:
        try:
            if self.client.status != "running":
                raise ConnectionError(f"the client is {self.client.status}")
            asking = asyncio.shield(self.client.scheduler.identity(n_workers=-1))
            found = (await asyncio.wait_for(asking, _SILENCE_SECONDS))["workers"]
        except OSError as error:
            raise ConnectionError(
                f"Lost the scheduler of {self.place}: {str(error) or 'it does not answer'}."
            ) from None
        self.workers = {name: each for name, each in found.items() if each["status"] == "running"}

    def submit(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Submit "module:function" by name: the scheduler, which unpickles tasks, may lack it."""
        key = f"foldpar-{function.rpartition(':')[2]}-{uuid.uuid4().hex}"
        found = Task(None, pkgutil.resolve_name, function)
        return self.client.submit(operator.call, found, *arguments, key=key, **options)

    async def result(self, future: Any, placed_on: str | None) -> Any:
        """Wait for a task, and release it. Cancelling this stops its fit."""
        fetching = asyncio.ensure_future(future)
        fetching.add_done_callback(lambda _: fetching.cancelled() or fetching.exception())
        try:
            while not (await asyncio.wait([fetching], timeout=WATCH_SECONDS))[0]:
                if placed_on and placed_on not in self.workers:
                    # Dask would never hand it to a worker that joins later.
                    running = (await asyncio.shield(self.client.processing())).values()
                    if not future.done() and not any(future.key in keys for keys in running):
                        raise ConnectionError(placed_on)
            with import_errors_explained():
                return fetching.result()
        finally:
            if future.done() and not fetching.done():  # or Dask would log the result as lost
                await asyncio.wait([fetching], timeout=WATCH_SECONDS)
            future.release()

    async def ask(self, workers: Iterable[str], question: str, **arguments: Any) -> dict[str, Any]:
        """The answers of those workers that give one. `Client.run` would log every question."""
        asked = set(workers)
        if new := list(asked - _answering):
            asking = self.client.run(dask_worker.take_questions, workers=new, on_error="ignore")
            _answering.update(await asyncio.shield(asking))
        answers = await asyncio.shield(
            self.client.scheduler.broadcast(
                msg={"op": question, **arguments},
                workers=list(asked & _answering),
                on_error="ignore",
            )
        )
        answers = {worker: each for worker, each in answers.items() if each is not None}
        _answering.difference_update(asked - answers.keys())
        return answers


@contextlib.contextmanager
def import_errors_explained() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise RuntimeError(
            f"A Dask worker cannot import foldpar or what it needs ({error}). Install the caller's "
            "version of foldpar in the environment of every worker, and restart them."
        ) from None
