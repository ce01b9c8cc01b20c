"""Run batches in worker processes on this machine."""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from foldpar import machine
from foldpar.backends import devices
from foldpar.backends.parcel_file import ParcelFile
from foldpar.backends.pool import most_slots, pool, surroundings
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.backends.seating import Seat, seat
from foldpar.backends.slot import Order, Slot, wind_down
from foldpar.transport.parcel import Cargo
from foldpar.wording import counted

_BARE_WORKER_BYTES = 150 * 2**20
_COPIES_IN_A_FIT = 2  # the fold's rows, and what an estimator usually makes of them
_MEMORY_CHECK_SECONDS = 0.2


class LocalBackend(Backend):
    """Borrows slots from the pool. `n_jobs=None` means every core that memory allows."""

    def __init__(self, n_jobs: int | None, gpu_ids: Sequence[int] | None, fresh: bool) -> None:
        self._n_jobs, self._fresh = n_jobs, fresh
        self._policy = devices.GpuPolicy(gpu_ids)
        self._cores = machine.cores()
        self._waiting: list[Batch] = []
        self._running: dict[int, Seat] = {}
        self._files: dict[str, ParcelFile] = {}  # of the latest batch
        self._worker_bytes = _BARE_WORKER_BYTES
        self._memory_checked_at, self._memory_allows = -1.0, 1
        self._most_at_once = 0

    def describe(self) -> str:
        return f"on {counted(self._most_at_once, 'local worker')}"

    def prepare(self, cargo: Sequence[Cargo]) -> None:
        n_bytes = sum(each.parcel.nbytes for each in cargo)
        self._worker_bytes = max(
            self._worker_bytes, _BARE_WORKER_BYTES + _COPIES_IN_A_FIT * n_bytes
        )
        self._policy.notice(cargo)

    def capacity(self) -> Capacity:
        gpus = self._gpus()
        own = len(self._running) + len(self._waiting)
        cores = max(1, self._cores - (pool.n_busy() - len(self._running)))  # other threads' runs
        overflow = 0
        if gpus:
            slots = min(len(gpus), self._n_jobs or len(gpus))
        elif self._n_jobs:
            slots = most_slots(self._n_jobs)
        else:
            allowed = most_slots(min(self._workers_that_fit(), 2 * cores))
            slots = min(cores, allowed)
            overflow = min(slots - 1, allowed - slots) if own else 0
        with contextlib.suppress(KeyError, ValueError):
            cores = min(cores, int(os.environ["OMP_NUM_THREADS"]) * slots)
        seconds = 0 if self._fresh or gpus else 0.1
        capacity = Capacity(slots, cores, overflow=overflow, batch_seconds=seconds)
        # A further worker that has yet to import, say, PyTorch would end long after the others.
        wait = pool.seconds_to_have(slots + 1) if overflow else 0
        return capacity._replace(long_seconds=max(capacity.long_seconds, wait))

    def _gpus(self) -> list[str] | None:
        if not self._policy.is_active:
            return None
        return devices.choose(self._policy.devices) or ([] if self._policy.devices == () else None)

    def _workers_that_fit(self) -> int:
        if time.monotonic() - self._memory_checked_at > _MEMORY_CHECK_SECONDS:
            in_use = [each.slot.private_memory() for each in self._running.values()]
            self._worker_bytes = max([self._worker_bytes, *in_use])
            self._memory_allows = (machine.free_memory() + sum(in_use)) // self._worker_bytes
            self._memory_checked_at = time.monotonic()
        return max(1, self._memory_allows)

    @cached_property
    def _inherited(self) -> Any:
        return surroundings()

    def submit(self, batch: Batch) -> None:
        self._waiting.append(batch)
        self._seat_waiting()

    def _seat_waiting(self) -> None:
        while self._waiting:
            batch = self._waiting[0]
            order = Order(pickle.dumps(batch.call, protocol=5), batch.threads, batch.time_limit)
            files = self._files_of(batch.cargo)
            taken = seat(order, files, self._inherited, fresh=self._fresh, gpus=self._gpus())
            if taken is None:
                return
            self._running[self._waiting.pop(0).id] = taken
            self._most_at_once = max(self._most_at_once, len(self._running))

    def _files_of(self, cargo: Sequence[Cargo]) -> list[ParcelFile]:
        frames = {each.parcel.token: each.parcel.frames for each in cargo}
        if not frames.keys() <= self._files.keys():
            self._files = {file.token: file for file in pool.files(list(frames), frames.get)}
        return [self._files[each.parcel.token] for each in cargo]

    def poll(self, timeout: float) -> list[Event]:
        self._seat_waiting()
        poller = select.poll()
        for each in self._running.values():
            if each.slot.ending is None:
                poller.register(each.slot.connection, select.POLLIN)
        poller.poll(timeout * 1000)
        events: list[Event] = []
        for batch, (slot, _) in list(self._running.items()):
            events += _news(batch, slot)
            if slot.ending is not None:
                self._running.pop(batch).leave()
                if slot.ending.how == "done":
                    self._policy.learn(slot.ending.used_gpu)
                events.append(Ended(batch, slot.ending.how, slot.ending.detail))
        return events

    def salvage(self) -> list[Message]:
        return [each for batch, (slot, _) in self._running.items() for each in _news(batch, slot)]

    def close(self) -> None:
        try:
            wind_down([each.slot for each in self._running.values()])
        finally:
            while self._running:
                self._running.popitem()[1].leave()
            self._files.clear()


def _news(batch: int, slot: Slot) -> list[Message]:
    pickles = slot.joiner.join(slot.advance())
    return [Message(batch, f"process {slot.pid}", pickle.loads(each)) for each in pickles]
