"""Run batches on a Dask cluster."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import errno
import math
import operator
import pickle
import pkgutil
import queue
import time
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, NamedTuple

from dask.task_spec import Task
from distributed import Future, KilledWorker

from foldpar.backends import dask_worker
from foldpar.backends.dask_clients import connect
from foldpar.backends.dask_supply import RemoteParcel, Supply
from foldpar.backends.devices import GpuPolicy
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.transport.parcel import Cargo
from foldpar.wording import counted

_WATCH_SECONDS = 0.3
_SILENCE_SECONDS = 20  # then the scheduler counts as lost
_BACKLOG_AFTER_SECONDS = 2
_LOSSES = (KilledWorker, concurrent.futures.CancelledError, OSError, TimeoutError)


class _Flight(NamedTuple):
    worker: str | None
    since: float


class DaskBackend(Backend):
    """Each batch is one Dask task, followed by a coroutine on the client's event loop."""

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
        self._name = uuid.uuid4().hex
        self._events: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        self._flights: dict[int, _Flight] = {}
        self._coroutines: set[concurrent.futures.Future[None]] = set()
        self._workers: dict[str, Any] = {}
        self._workers_used: set[str] = set()
        self._demand: Any = None
        with contextlib.ExitStack() as cleanup:
            self.client, self._place = connect(target, n_jobs, cleanup)
            self.client.sync(self._find_workers)
            self._cleanup = cleanup.pop_all()
        self._supply = Supply(self.client)
        self._start(self._watch_workers())
        self._start(self._watch_batches())

    def describe(self) -> str:
        return f"on {counted(len(self._workers_used), 'worker')} of {self._place}"

    def prepare(self, cargo: Sequence[Cargo]) -> None:
        for each in cargo:
            _ = each.parcel
        self._policy.notice(cargo)
        if self._policy.devices and self._workers and not self._slots_by_worker():
            raise ValueError(
                "devices= needs Dask workers that declare their GPUs: start them with "
                '`dask worker --resources "GPU=1"`.'
            )

    def _uses_resources(self) -> bool:
        if not self._policy.is_active or self._policy.devices == ():
            return False
        declared = any(each["resources"].get("GPU") for each in self._workers.values())
        return declared or self._policy.devices is not None

    def _slots_by_worker(self) -> dict[str, int]:
        by_gpus = self._uses_resources()
        slots = {
            address: min(each["nthreads"], int(each["resources"].get("GPU", 0)))
            if by_gpus
            else each["nthreads"]
            for address, each in self._workers.items()
        }
        return {address: count for address, count in slots.items() if count}

    def capacity(self) -> Capacity:
        workers = self._slots_by_worker()
        self._ask_for_workers(lacking=not workers)
        slots = sum(workers.values())
        oldest = min((flight.since for flight in self._flights.values()), default=None)
        is_slow = oldest is not None and time.monotonic() - oldest > _BACKLOG_AFTER_SECONDS
        if is_slow and self._may_grow():
            slots *= 2  # an adaptive cluster grows only while tasks wait on its scheduler
        cores = min((each["nthreads"] for each in self._workers.values()), default=1)
        seconds = 0 if self._fresh or self._uses_resources() else 0.5
        slots = min(slots, self._n_jobs or slots)
        return Capacity(slots, cores, nodes=max(1, len(workers)), batch_seconds=seconds)

    def _may_grow(self) -> bool:
        cluster = self.client.cluster
        return cluster is None or getattr(cluster, "_adaptive", None) is not None

    def _ask_for_workers(self, *, lacking: bool) -> None:
        if not lacking:
            self._demand = None
        elif self._demand is None and self.client.status == "running":
            self._say(f"Waiting for workers to join {self._place}.")
            self._demand = self.client.submit(int, key=f"foldpar-wait-{uuid.uuid4().hex}")

    def call(self, function: str, *arguments: Any, **options: Any) -> Any:
        """Submit "module:function" by name: the scheduler, which unpickles tasks, may lack it."""
        key = f"foldpar-{function.rpartition(':')[2]}-{uuid.uuid4().hex}"
        found = Task(None, pkgutil.resolve_name, function)
        return self.client.submit(operator.call, found, *arguments, key=key, **options)

    def computed(self, value: Any) -> Any:
        """A future for a Dask collection, a delayed value or a future."""
        return value if isinstance(value, Future) else self.client.compute(value)

    def fetch(self, value: Any) -> Any:
        future = self.computed(value)
        while not future.done():
            self.capacity()  # says so if there are no workers yet
            self.poll(0.01)  # raises if the scheduler is lost
        with _import_errors_explained():
            return future.result()

    @staticmethod
    def parcel_of(frames: Any, label: bytes) -> RemoteParcel:
        return RemoteParcel(frames, pickle.loads(label))

    def submit(self, batch: Batch) -> None:
        # Left to itself, Dask would queue batches where the data already is.
        free = Counter(self._slots_by_worker())
        free.subtract(flight.worker for flight in self._flights.values() if flight.worker)
        worker = next((address for address, count in free.most_common(1) if count > 0), None)
        self._flights[batch.id] = _Flight(worker, time.monotonic())
        request = {
            "id": f"{self._name}-{batch.id}",
            "versions": dask_worker.versions(),
            "order": (pickle.dumps(batch.call, protocol=5), batch.threads, batch.time_limit),
            "tokens": [each.parcel.token for each in batch.cargo],
            "fresh": self._fresh,
            "wants_gpu": self._policy.is_active,
            "devices": None if self._policy.devices is None else list(self._policy.devices),
        }
        self._start(self._follow(batch, request, worker))

    async def _follow(self, batch: Batch, request: dict[str, Any], worker: str | None) -> None:
        parcels = [each.parcel for each in batch.cargo]
        resources = {"GPU": 1} if self._uses_resources() else None
        try:
            while True:
                # Loose restrictions would loosen the need for a GPU as well.
                place = {"workers": [worker], "allow_other_workers": True} if worker else {}
                options = {"resources": resources} if resources else place
                candidates = [worker] if worker and not resources else list(self._workers)
                deliveries = await self._supply.deliveries(parcels, candidates)
                future = self.call(
                    "foldpar.backends.dask_worker:run", request, deliveries, **options
                )
                reply = await self._reply(future, None if resources else worker)
                _check_versions(reply, request["versions"])
                worker = reply["worker"]
                self._supply.note(worker, parcels, arrived="ending" in reply)
                if "ending" in reply:
                    break
        except _LOSSES as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise
            await self._find_workers()
            self._events.put(Ended(batch.id, "lost", f"its Dask worker was lost ({error})"))
        else:
            how, detail, used_gpu = reply["ending"]
            if how == "done":
                self._policy.learn(used_gpu)
            self._workers_used.add(reply["worker"])
            self._pass_on(batch.id, reply["messages"])
            self._events.put(Ended(batch.id, how, detail))

    async def _reply(self, future: Any, placed_on: str | None) -> Any:
        replying = asyncio.ensure_future(future)
        try:
            while not (await asyncio.wait([replying], timeout=_WATCH_SECONDS))[0]:
                if placed_on and placed_on not in self._workers:
                    # Dask would never hand it to a worker that joins later.
                    running = (await self.client.processing()).values()
                    if not future.done() and not any(future.key in keys for keys in running):
                        raise ConnectionError(placed_on)
            with _import_errors_explained():
                return replying.result()
        finally:
            replying.cancel()
            future.release()  # which also stops a fit that is still running

    def _pass_on(self, batch: int, messages: list[tuple[str, bytes]]) -> None:
        for worker, content in messages:
            self._events.put(Message(batch, worker, content))

    async def _find_workers(self) -> None:
        try:
            if self.client.status != "running":
                raise ConnectionError(f"the client is {self.client.status}")
            asking = self.client.scheduler.identity(n_workers=-1)
            found = (await asyncio.wait_for(asking, _SILENCE_SECONDS))["workers"]
        except OSError as error:
            raise ConnectionError(
                f"Lost the scheduler of {self._place}: {str(error) or 'it does not answer'}."
            ) from None
        self._workers = {name: each for name, each in found.items() if each["status"] == "running"}

    async def _watch_workers(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._find_workers()

    async def _watch_batches(self) -> None:
        """Fetch what long batches have finished so far, for the checkpoint and the progress."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with contextlib.suppress(*_LOSSES):
                await asyncio.wait_for(self._fetch_unreported(time.monotonic() - _WATCH_SECONDS), 5)

    async def _fetch_unreported(self, before: float) -> None:
        flights = list(self._flights.items())
        ids = {f"{self._name}-{batch}": batch for batch, each in flights if each.since < before}
        if ids:
            replies = await self.client.run(dask_worker.take_unreported, [*ids], on_error="ignore")
            for found in replies.values():
                for name, messages in found.items():
                    self._pass_on(ids[name], messages)

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def finished(future: concurrent.futures.Future[None]) -> None:
            self._coroutines.discard(future)
            if not future.cancelled() and (error := future.exception()):
                self._events.put(error)

        future = asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        self._coroutines.add(future)
        future.add_done_callback(finished)

    def poll(self, timeout: float) -> list[Event]:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            while True:
                event = self._events.get(timeout=timeout, block=not events)
                if isinstance(event, Message):
                    events.append(event._replace(content=pickle.loads(event.content)))
                elif isinstance(event, Ended):
                    del self._flights[event.batch]
                    events.append(event)
                else:
                    raise event
        if self.client.status in ("closing", "closed"):
            raise ConnectionError(f"Lost the scheduler of {self._place}: the client was closed.")
        return events

    def salvage(self) -> list[Message]:
        with contextlib.suppress(*_LOSSES):
            self.client.sync(self._fetch_unreported, math.inf, callback_timeout=0.5)
            return [event for event in self.poll(0) if isinstance(event, Message)]
        return []

    def close(self) -> None:
        for coroutine in list(self._coroutines):
            coroutine.cancel()
        self._demand = None
        if self.client.status == "running":
            with contextlib.suppress(*_LOSSES):
                self.client.sync(self._release, callback_timeout=1)
        self._cleanup.close()

    async def _release(self) -> None:
        self._supply.release()
        for _ in range(3):
            await asyncio.sleep(0)  # lets cancelled batches release their tasks


@contextlib.contextmanager
def _import_errors_explained() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise RuntimeError(
            f"A Dask worker cannot import foldpar or what it needs ({error}). Install the caller's "
            "version of foldpar in the environment of every worker, and restart them."
        ) from None


def _check_versions(reply: dict[str, Any], here: dict[str, str]) -> None:
    for name, version in here.items():
        if reply["versions"].get(name) != version:
            raise RuntimeError(
                f"The Dask worker at {reply['worker']} has {name} {reply['versions'].get(name)}, "
                f"but the caller has {name} {version}. Install the same version on both, and "
                "restart the workers."
            )
