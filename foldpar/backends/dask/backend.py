"""Run batches on a Dask cluster."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import errno
import functools
import json
import math
import os
import pickle
import queue
import time
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Future, KilledWorker

from foldpar.backends.dask import worker as dask_worker
from foldpar.backends.dask.clients import connect
from foldpar.backends.dask.cluster import (
    WATCH_SECONDS,
    Cluster,
    import_errors_explained,
    unattended,
)
from foldpar.backends.dask.news import Inbox, Listener
from foldpar.backends.dask.objects import dask_home
from foldpar.backends.dask.uploads import RemotePayload, Uploads
from foldpar.backends.process.devices import GpuPolicy
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.inputs.stamps import Input
from foldpar.transport.payload import Payload
from foldpar.wording import counted, duration

_BACKLOG_AFTER_SECONDS = 2
_FROZEN_SECONDS = 2  # of silence, beyond the time limit
_PARTING_SECONDS = 30  # for a fit to end at its next report, which keeps its process warm
_MOST_FALSE_STARTS = 20  # in a row, for each slot
_LOSSES = (KilledWorker, concurrent.futures.CancelledError, OSError, TimeoutError)
_CANCELLED = "The Dask client cancelled a request of its own accord. Connect with a new Client."


@dataclass(eq=False)
class _SentBatch:
    batch: Batch
    worker: str | None = None  # None while it waits for a slot
    since: float = 0.0
    demand: Any = None
    inbox: Inbox | None = None
    given_up_at: float = math.inf


class _Cancelled(Exception):
    """Nobody wants the batch any more."""


class _Frozen(ConnectionError):
    """A worker does not answer, so it cannot be keeping to the time limit."""


class DaskBackend(Backend):
    """Each batch is one Dask task, followed by a coroutine on the client's event loop."""

    is_cluster = True

    def __init__(
        self,
        target: Any,
        n_jobs: int | None,
        gpu_ids: Sequence[int] | None,
        fresh: bool,
        say: Callable[[str], None],
    ) -> None:
        self._n_jobs, self._fresh, self._say = n_jobs, fresh, say
        self._policy = GpuPolicy(gpu_ids)
        self._events: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        self._sent: dict[int, _SentBatch] = {}
        self._waiting: deque[_SentBatch] = deque()
        self._coroutines: set[asyncio.Task[None]] = set()
        self._workers_used: set[str] = set()
        self._frozen: set[str] = set()
        self._n_false_starts = 0
        self._demand: Any = None
        with contextlib.ExitStack() as cleanup:
            self.cluster = Cluster(*connect(target, n_jobs, cleanup), say)
            self._client = self.cluster.client
            self._client.sync(self.cluster.find_workers)
            self._cleanup = cleanup.pop_all()
        self._uploads, self._listener = Uploads(self._client), Listener(self.cluster)
        self._start(self._watch_workers())
        self._start(self._listener.listen())

    def describe(self) -> str:
        return f"on {counted(len(self._workers_used), 'worker')} of {self.cluster.place}"

    def prepare(self, payloads: Sequence[Payload]) -> None:
        self._policy.notice(payloads)  # which packs it
        if self._policy.devices and self.cluster.workers and not self._slots_by_worker():
            raise ValueError(
                "devices= needs Dask workers that declare their GPUs: start them with "
                '`dask worker --resources "GPU=1"`.'
            )

    def _uses_resources(self) -> bool:
        if not self._policy.is_active or self._policy.devices == ():
            return False
        declared = any(each["resources"].get("GPU") for each in self.cluster.workers.values())
        return declared or self._policy.devices is not None

    def _slots_by_worker(self) -> dict[str, int]:
        by_gpus = self._uses_resources()
        slots = {
            address: min(each["nthreads"], int(each["resources"].get("GPU", 0)))
            if by_gpus
            else each["nthreads"]
            for address, each in self.cluster.workers.items()
            if address not in self._frozen
        }
        return {address: count for address, count in slots.items() if count}

    def capacity(self) -> Capacity:
        workers = self._slots_by_worker()
        self._ask_for_workers(lacking=not workers)
        slots = sum(workers.values())
        placed = (sent.since for sent in self._sent.values() if sent.worker)
        if time.monotonic() - min(placed, default=time.monotonic()) > _BACKLOG_AFTER_SECONDS:
            slots *= 2  # an adaptive cluster grows only while work is waiting
        cores = min((each["nthreads"] for each in self.cluster.workers.values()), default=1)
        seconds = 0 if self._fresh or self._uses_resources() else 0.5
        slots = min(slots, self._n_jobs or slots)
        return Capacity(slots, cores, nodes=max(1, len(workers)), batch_seconds=seconds)

    def _ask_for_workers(self, *, lacking: bool) -> None:
        if not lacking:
            self._demand = None
        elif self._demand is None and self._client.status == "running":
            self._say(f"Waiting for workers to join {self.cluster.place}.")
            self._demand = self.cluster.ask_for_a_worker()

    def _computed(self, value: Any) -> Any:
        """A future for a Dask collection, a delayed value or a future."""
        return value if isinstance(value, Future) else self._client.compute(value)

    def adopt(self, X: Any, *, digest: bool) -> tuple[Payload, int] | None:
        if dask_home(X) is None:
            return None
        values, module = self._computed(X), "foldpar.backends.dask.remote_data"
        frames = self.cluster.submit(f"{module}:pack", values)
        described = self.cluster.submit(f"{module}:describe", values, frames, digest)
        n_rows, manifest, found = self.fetch(described)
        return RemotePayload(frames, pickle.loads(manifest), found), n_rows

    def fetch(self, value: Any) -> Any:
        if dask_home(value) is None:
            return value
        future = self._computed(value)

        async def gather() -> Any:
            return await future

        fetching = asyncio.run_coroutine_threadsafe(gather(), future.client.loop.asyncio_loop)
        while not fetching.done():
            self.capacity()  # says so if there are no workers yet
            self.poll(0.002)  # raises if the scheduler is lost
        with import_errors_explained():
            return fetching.result()

    def first_changed(self, inputs: list[Input]) -> int | None:
        function = "foldpar.inputs.stamps:first_changed_in"
        found: int | None = self.fetch(
            self.cluster.submit(function, json.dumps(inputs), os.getcwd())
        )
        return found

    def submit(self, batch: Batch) -> None:
        self._policy.notice(batch.payloads)  # so that nothing is packed on the event loop
        self._waiting.append(self._sent.setdefault(batch.id, _SentBatch(batch)))
        self._place_waiting()

    def cancel(self, batch: int) -> None:
        if sent := self._sent.get(batch):
            sent.given_up_at = time.monotonic()
            if sent.worker is None:
                self._waiting.remove(sent)
                self._events.put(Ended(batch, "done"))
            elif sent.inbox and sent.inbox.is_talking:
                sent.given_up_at += _PARTING_SECONDS
                self._start(self._listener.answer(sent.inbox, None))

    def answer(self, batch: int, content: object) -> None:
        if (sent := self._sent.get(batch)) and sent.inbox:
            self._start(self._listener.answer(sent.inbox, pickle.dumps(content, protocol=5)))

    def _place_waiting(self) -> None:
        """Left to itself, Dask would queue batches behind long ones, where the data already is."""
        free = Counter(self._slots_by_worker() if self._waiting else ())
        free.subtract(sent.worker for sent in self._sent.values() if sent.worker)
        while self._waiting and free and (most := free.most_common(1)[0])[1] > 0:
            sent = self._waiting.popleft()
            sent.worker, sent.since, sent.demand = most[0], time.monotonic(), None
            free[most[0]] -= 1
            self._start(self._follow(sent))
        for sent in self._waiting if self._client.status == "running" else ():
            sent.demand = sent.demand or self.cluster.ask_for_a_worker()

    async def _follow(self, sent: _SentBatch) -> None:
        ended = None
        while ended is None:
            assert sent.worker is not None
            inbox = sent.inbox = Inbox(sent.batch.id, sent.worker, self._events.put)
            self._listener.inboxes[inbox.name] = inbox
            try:
                ended = await self._try(sent, inbox)
            except _LOSSES as error:
                if getattr(error, "errno", None) == errno.ENOSPC:
                    raise
                await self.cluster.find_workers()
                await self._look_up_start(inbox)
                ended = self._loss(sent, inbox, error)
            except _Cancelled:
                ended = Ended(sent.batch.id, "done")
            finally:
                del self._listener.inboxes[inbox.name]
        self._events.put(ended)

    async def _try(self, sent: _SentBatch, inbox: Inbox) -> Ended | None:
        """None if it is to be tried again: with its data, or where Dask has moved it."""
        batch, worker = sent.batch, inbox.worker
        payloads = batch.payloads
        request = {
            "id": inbox.name,
            "worker": worker,
            "versions": dask_worker.versions(),
            "batch": (pickle.dumps(batch.run, protocol=5), batch.threads, batch.time_limit),
            "tokens": [each.token for each in payloads],
            "fresh": self._fresh,
            "wants_gpu": self._policy.is_active,
            "devices": None if self._policy.devices is None else list(self._policy.devices),
        }
        # Loose restrictions let it leave a worker that others keep busy, but would waive the GPU.
        loose = {"allow_other_workers": not self._frozen}
        where = {"resources": {"GPU": 1}} if self._uses_resources() else loose
        check = functools.partial(self._check_on, sent, inbox, frozenset(self._frozen))
        sending = unattended(self._uploads.deliveries(payloads, worker))
        while not (await asyncio.wait([sending], timeout=WATCH_SECONDS))[0]:
            check(is_done=False)
        function = "foldpar.backends.dask.worker:run"
        task = self.cluster.submit(function, request, sending.result(), workers=[worker], **where)
        reply = await self.cluster.result(task, check)
        _check_versions(reply, dask_worker.versions())
        if reply["worker"] == worker:
            self._uploads.note(worker, payloads, arrived="ending" in reply)
        else:
            await self._look_up_start(inbox)
        if "ending" not in reply and inbox.begun_at is None:
            sent.worker = reply["worker"]
            return None
        if "news" in reply:
            await self._listener.catch_up(inbox, reply["news"]["start"])
            inbox.take(reply["news"])
        if not reply.get("ending"):
            raise ConnectionError("the worker was closed")
        how, detail, used_gpu = reply["ending"]
        if how == "done":
            self._policy.learn(used_gpu)
        self._workers_used.add(worker)
        self._n_false_starts = 0
        return Ended(batch.id, how, detail)

    async def _look_up_start(self, inbox: Inbox) -> None:
        """Of a batch whose worker went away before it had been asked for news."""
        if inbox.begun_at is None and (when := await self.cluster.begun_at(inbox.name)):
            inbox.begun_at = time.monotonic() - max(time.time() - when, 0)

    def _check_on(
        self, sent: _SentBatch, inbox: Inbox, frozen_before: frozenset[str], is_done: bool
    ) -> None:
        worker, limit = inbox.worker, sent.batch.time_limit
        if limit and self._listener.silence_of(worker) > limit + _FROZEN_SECONDS:
            self._frozen.add(worker)
            self._uploads.forget()  # it may hold the only copy
            raise _Frozen("the worker does not answer")
        if is_done:  # the reply is on its way, perhaps from another worker
            return
        if time.monotonic() >= sent.given_up_at:
            raise _Cancelled
        if worker not in self.cluster.members:
            raise ConnectionError("the worker left")
        if not inbox.n_pieces and self._frozen - frozen_before:
            raise ConnectionError("its task or its data may be on a worker that has frozen")

    def _loss(self, sent: _SentBatch, inbox: Inbox, error: BaseException) -> Ended:
        batch, slots = sent.batch, sum(self._slots_by_worker().values())
        if inbox.begun_at is None:
            self._n_false_starts += 1
            if self._n_false_starts > _MOST_FALSE_STARTS * max(slots, 1):
                raise ConnectionError(
                    f"Workers of {self.cluster.place} keep going away before a fit can start, "
                    f"perhaps because the data is too large for their memory ({error!r})."
                )
            return Ended(batch.id, "done")  # with nothing done, and nobody to blame
        self._n_false_starts = 0
        if isinstance(error, _Frozen) and not slots:
            limit = f"the time limit of {batch.time_limit:g} s"
            return Ended(batch.id, "timeout", f"given up at {limit}: its Dask worker is frozen")
        ran = duration(time.monotonic() - inbox.begun_at)
        what = f"froze after {ran}" if isinstance(error, _Frozen) else f"went away after {ran}"
        self._say(f"A running fit was lost: the Dask worker at {inbox.worker} {what}.")
        return Ended(
            batch.id,
            "lost",
            f"its Dask worker {what}. Most likely the fit outlasts a worker's lifetime or "
            "walltime, or takes more memory than the worker's job may",
        )

    async def _watch_workers(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self.cluster.find_workers()
            self._frozen = {each for each in self._frozen if self._listener.silence_of(each)}

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def begin() -> None:
            task = asyncio.ensure_future(coroutine)
            self._coroutines.add(task)
            task.add_done_callback(finished)

        def finished(task: asyncio.Task[None]) -> None:
            self._coroutines.discard(task)
            if task.cancelled():  # after `close` nobody listens; before it, silence would hang
                self._events.put(ConnectionError(_CANCELLED))
            elif error := task.exception():
                self._events.put(error)

        self._client.loop.add_callback(begin)

    def poll(self, timeout: float) -> list[Event]:
        self._place_waiting()
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            while True:
                event = self._events.get(timeout=timeout, block=not events)
                if isinstance(event, Message):
                    events.append(event._replace(content=pickle.loads(event.content)))
                elif isinstance(event, Ended):
                    del self._sent[event.batch]
                    events.append(event)
                elif events:  # what came before it is still worth keeping
                    self._events.put(event)
                    break
                else:
                    raise event
        if not events and self._client.status in ("closing", "closed"):
            raise ConnectionError(
                f"Lost the scheduler of {self.cluster.place}: the client was closed."
            )
        return events

    def salvage(self) -> list[Message]:
        async def ask_all() -> None:
            await asyncio.wait(
                [*self._listener.ask_all(), unattended(asyncio.sleep(0))], timeout=0.5
            )

        self._waiting.clear()
        with contextlib.suppress(Exception):  # the error that broke the call off comes first
            self._client.sync(ask_all, callback_timeout=1)
            return [event for event in self.poll(0) if isinstance(event, Message)]
        return []

    def close(self) -> None:
        self._demand = None
        for sent in self._sent.values():
            sent.demand = None
        with contextlib.suppress(RuntimeError, *_LOSSES):  # the client may have closed its loop
            self._client.sync(self._stop, callback_timeout=1)
        self._cleanup.close()

    async def _stop(self) -> None:
        for coroutine in self._coroutines:
            coroutine.cancel()
        self._uploads.release()
        await asyncio.gather(*self._coroutines, return_exceptions=True)


def _check_versions(reply: dict[str, Any], here: dict[str, str]) -> None:
    for name, version in here.items():
        if reply["versions"].get(name) != version:
            raise RuntimeError(
                f"The Dask worker at {reply['worker']} has {name} {reply['versions'].get(name)}, "
                f"but the caller has {name} {version}. Install the same version on both, and "
                "restart the workers."
            )
