"""Run batches on a Dask cluster."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import errno
import math
import pickle
import queue
import time
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple

from distributed import Future, KilledWorker

from foldpar.backends import dask_worker
from foldpar.backends.dask_clients import connect
from foldpar.backends.dask_cluster import WATCH_SECONDS, Cluster, import_errors_explained
from foldpar.backends.dask_supply import RemoteParcel, Supply
from foldpar.backends.devices import GpuPolicy
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.transport.parcel import Cargo
from foldpar.wording import counted

_BACKLOG_AFTER_SECONDS = 2
_LOSSES = (KilledWorker, concurrent.futures.CancelledError, OSError, TimeoutError)
_CANCELLED = "The Dask client cancelled a request of its own accord. Connect with a new Client."

# A task takes 10 to 25 ms to go out and come back, which only very short calls feel. So early in
# a call, batches get a head start on workers that have just run a task for this process.
_HEAD_START_SECONDS = 0.3
_RECENT_SECONDS = 2
_ran_task_at: dict[str, float] = {}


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
        self._coroutines: set[asyncio.Task[None]] = set()
        self._workers_used: set[str] = set()
        self._ahead_on: set[str] = set()  # workers that were offered a head start
        self._demand: Any = None
        with contextlib.ExitStack() as cleanup:
            self.cluster = Cluster(*connect(target, n_jobs, cleanup))
            self._client = self.cluster.client
            self._client.sync(self.cluster.find_workers)
            self._cleanup = cleanup.pop_all()
        self._opened = time.monotonic()
        self._supply = Supply(self._client)
        self._start(self._watch_workers())
        self._start(self._watch_batches())

    def describe(self) -> str:
        return f"on {counted(len(self._workers_used), 'worker')} of {self.cluster.place}"

    def prepare(self, cargo: Sequence[Cargo]) -> None:
        for each in cargo:
            _ = each.parcel
        self._policy.notice(cargo)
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
        cores = min((each["nthreads"] for each in self.cluster.workers.values()), default=1)
        seconds = 0 if self._fresh or self._uses_resources() else 0.5
        slots = min(slots, self._n_jobs or slots)
        return Capacity(slots, cores, nodes=max(1, len(workers)), batch_seconds=seconds)

    def _may_grow(self) -> bool:
        cluster = self._client.cluster
        return cluster is None or getattr(cluster, "_adaptive", None) is not None

    def _ask_for_workers(self, *, lacking: bool) -> None:
        if not lacking:
            self._demand = None
        elif self._demand is None and self._client.status == "running":
            self._say(f"Waiting for workers to join {self.cluster.place}.")
            self._demand = self._client.submit(int, key=f"foldpar-wait-{uuid.uuid4().hex}")

    def computed(self, value: Any) -> Any:
        """A future for a Dask collection, a delayed value or a future."""
        return value if isinstance(value, Future) else self._client.compute(value)

    def fetch(self, value: Any) -> Any:
        future = self.computed(value)

        async def gather() -> Any:
            return await future

        fetching = asyncio.run_coroutine_threadsafe(gather(), future.client.loop.asyncio_loop)
        while not fetching.done():
            self.capacity()  # says so if there are no workers yet
            self.poll(0.002)  # raises if the scheduler is lost
        with import_errors_explained():
            return fetching.result()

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
            "id": self._id_of(batch.id),
            "versions": dask_worker.versions(),
            "order": (pickle.dumps(batch.call, protocol=5), batch.threads, batch.time_limit),
            "tokens": [each.parcel.token for each in batch.cargo],
            "fresh": self._fresh,
            "wants_gpu": self._policy.is_active,
            "devices": None if self._policy.devices is None else list(self._policy.devices),
        }
        self._start(self._follow(batch, request, worker))

    def _id_of(self, batch: int) -> str:
        return f"{self._name}-{batch}"

    async def _follow(self, batch: Batch, request: dict[str, Any], worker: str | None) -> None:
        parcels = [each.parcel for each in batch.cargo]
        try:
            while True:
                reply = await self._attempt(batch, request, worker)
                _check_versions(reply, request["versions"])
                worker = reply["worker"]
                self._supply.note(worker, parcels, arrived="ending" in reply)
                if "ending" in reply:
                    break
        except _LOSSES as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise
            await self.cluster.find_workers()
            self._events.put(Ended(batch.id, "lost", f"its Dask worker was lost ({error})"))
        else:
            how, detail, used_gpu = reply["ending"]
            if how == "done":
                self._policy.learn(used_gpu)
            self._workers_used.add(reply["worker"])
            self._pass_on(batch.id, reply["messages"])
            self._events.put(Ended(batch.id, how, detail))

    async def _attempt(self, batch: Batch, request: dict[str, Any], worker: str | None) -> Any:
        options: dict[str, Any] = {}
        if self._uses_resources():  # loose restrictions would loosen the need for a GPU as well
            worker, options = None, {"resources": {"GPU": 1}}
        parcels = [each.parcel for each in batch.cargo]
        hosts = [worker] if worker else list(self.cluster.workers)
        deliveries = await self._supply.deliveries(parcels, hosts)
        if worker:
            if early := await self._head_start(batch, request, deliveries, worker):
                return early
            options = {"workers": [worker], "allow_other_workers": True}
        task = self.cluster.submit(
            "foldpar.backends.dask_worker:run", request, deliveries, **options
        )
        reply = await self.cluster.result(task, worker)
        _ran_task_at[reply["worker"]] = time.monotonic()
        return reply

    async def _head_start(
        self, batch: Batch, request: dict[str, Any], deliveries: dict[str, Any], worker: str
    ) -> Any:
        """The batch's reply, if it ends within its head start."""
        now = time.monotonic()
        seconds = self._opened + _HEAD_START_SECONDS - now
        is_plain = not (batch.time_limit or self._fresh or self._policy.is_active)
        is_recent = now - _ran_task_at.get(worker, -math.inf) < _RECENT_SECONDS
        needs_dask = any(isinstance(each, Future) for each in deliveries.values())
        if seconds <= 0 or not is_plain or not is_recent or needs_dask:
            return None
        self._ahead_on.add(worker)
        answers = await self.cluster.ask(
            [worker],
            dask_worker.HEAD_START,
            request=request,
            deliveries=deliveries,
            seconds=seconds,
        )
        return answers.get(worker)

    def _pass_on(self, batch: int, messages: list[tuple[str, bytes]]) -> None:
        for worker, content in messages:
            self._events.put(Message(batch, worker, content))

    async def _watch_workers(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            await self.cluster.find_workers()

    async def _watch_batches(self) -> None:
        """Fetch what long batches have finished so far, for the checkpoint and the progress."""
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            with contextlib.suppress(*_LOSSES):
                await asyncio.wait_for(self._fetch_unreported(), 5)

    async def _fetch_unreported(self) -> None:
        ids = {self._id_of(batch): batch for batch in list(self._flights)}
        if ids:
            answers = await self.cluster.ask(
                self.cluster.workers, dask_worker.UNREPORTED, ids=[*ids]
            )
            for found in answers.values():
                for name, messages in found.items():
                    self._pass_on(ids[name], messages)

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
        if self._client.status in ("closing", "closed"):
            raise ConnectionError(
                f"Lost the scheduler of {self.cluster.place}: the client was closed."
            )
        return events

    def salvage(self) -> list[Message]:
        with contextlib.suppress(Exception):  # the error that broke the call off comes first
            self._client.sync(self._fetch_unreported, callback_timeout=0.5)
            return [event for event in self.poll(0) if isinstance(event, Message)]
        return []

    def close(self) -> None:
        self._demand = None
        with contextlib.suppress(RuntimeError, *_LOSSES):  # the client may have closed its loop
            self._client.sync(self._stop, callback_timeout=1)
        self._cleanup.close()

    async def _stop(self) -> None:
        for coroutine in self._coroutines:
            coroutine.cancel()
        self._supply.release()
        await asyncio.gather(*self._coroutines, return_exceptions=True)
        if self._flights and self._ahead_on:
            ids = [self._id_of(batch) for batch in self._flights]
            await self.cluster.ask(self._ahead_on, dask_worker.ABANDON, ids=ids)


def _check_versions(reply: dict[str, Any], here: dict[str, str]) -> None:
    for name, version in here.items():
        if reply["versions"].get(name) != version:
            raise RuntimeError(
                f"The Dask worker at {reply['worker']} has {name} {reply['versions'].get(name)}, "
                f"but the caller has {name} {version}. Install the same version on both, and "
                "restart the workers."
            )
