"""Run batches in worker processes on this machine."""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import time
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from foldpar import machine
from foldpar.backends.process import devices
from foldpar.backends.process.payload_file import PayloadFile
from foldpar.backends.process.pool import most_slots, pool, surroundings
from foldpar.backends.process.slot import Slot, wind_down
from foldpar.backends.protocol import Backend, Batch, Capacity, Ended, Event, Message
from foldpar.system import system
from foldpar.transport.payload import Payload
from foldpar.wording import counted

_log = logging.getLogger("foldpar")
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
        self._running: dict[int, Slot] = {}
        self._files: dict[str, PayloadFile] = {}  # of the latest batch
        self._worker_bytes = _BARE_WORKER_BYTES
        self._memory_checked_at, self._memory_allows = -1.0, 1
        self._most_at_once = 0
        self._never_begun: list[Event] = []
        self._limits_told: set[str] = set()

    def describe(self) -> str:
        return f"on {counted(self._most_at_once, 'local worker')}"

    def prepare(self, payloads: Sequence[Payload]) -> None:
        n_bytes = sum(each.nbytes for each in payloads)
        self._worker_bytes = max(
            self._worker_bytes, _BARE_WORKER_BYTES + _COPIES_IN_A_FIT * n_bytes
        )
        self._policy.notice(payloads)

    def capacity(self) -> Capacity:
        gpus = self._gpus()
        own = len(self._running) + len(self._waiting)
        cores = max(1, self._cores - (pool.n_busy() - len(self._running)))  # other threads' runs
        overflow = 0
        if gpus:
            slots = min(len(gpus), self._n_jobs or len(gpus))
            self._tell(
                f"Each running fold gets one of the GPUs {', '.join(gpus)}, once it is free."
            )
        elif self._n_jobs:
            slots = most_slots(self._n_jobs)
        else:
            allowed = most_slots(min(self._workers_that_fit(), 2 * cores))
            slots = min(cores, allowed)
            if slots < cores:
                self._tell(
                    f"Memory and open files allow {counted(slots, 'worker')} on {cores} cores."
                )
            overflow = min(slots - 1, allowed - slots) if own else 0
        with contextlib.suppress(KeyError, ValueError):
            cores = min(cores, int(os.environ["OMP_NUM_THREADS"]) * slots)
        seconds = 0 if self._fresh or gpus else 0.1
        capacity = Capacity(slots, cores, overflow=overflow, batch_seconds=seconds)
        # A further worker that has yet to import, say, PyTorch would end long after the others.
        wait = pool.seconds_to_have(slots + 1) if overflow else 0
        return capacity._replace(long_seconds=max(capacity.long_seconds, wait))

    def _tell(self, text: str) -> None:
        if text not in self._limits_told:
            self._limits_told.add(text)
            _log.debug("%s", text)

    def _gpus(self) -> list[str] | None:
        if not self._policy.is_active:
            return None
        return devices.choose(self._policy.devices) or ([] if self._policy.devices == () else None)

    def _workers_that_fit(self) -> int:
        if time.monotonic() - self._memory_checked_at > _MEMORY_CHECK_SECONDS:
            in_use = [each.private_memory() for each in self._running.values()]
            self._worker_bytes = max([self._worker_bytes, *in_use])
            self._memory_allows = (machine.free_memory() + sum(in_use)) // self._worker_bytes
            self._memory_checked_at = time.monotonic()
        return max(1, self._memory_allows)

    @cached_property
    def _inherited(self) -> Any:
        return surroundings()

    def submit(self, batch: Batch) -> None:
        self._waiting.append(batch)
        self._start_waiting()

    def cancel(self, batch: int) -> None:
        if batch in self._running:
            self._running[batch].cancel()
        elif waiting := [each for each in self._waiting if each.id == batch]:
            self._waiting.remove(waiting[0])
            self._never_begun.append(Ended(batch, "done"))

    def answer(self, batch: int, content: object) -> None:
        if batch in self._running:
            self._running[batch].answer(pickle.dumps(content, protocol=5))

    def _start_waiting(self) -> None:
        while self._waiting:
            batch = self._waiting[0]
            files = self._files_of(batch.payloads)
            slot = pool.take(batch.threads, self._inherited, fresh=self._fresh, gpus=self._gpus())
            if slot is None:
                return
            self._running[self._waiting.pop(0).id] = slot
            slot.begin(pickle.dumps(batch.run, protocol=5), batch.threads, batch.time_limit, files)
            self._most_at_once = max(self._most_at_once, len(self._running))

    def _files_of(self, payloads: Sequence[Payload]) -> list[PayloadFile]:
        frames = {each.token: each.frames for each in payloads}
        if not frames.keys() <= self._files.keys():
            self._files = {file.token: file for file in pool.files(list(frames), frames.get)}
        return [self._files[each.token] for each in payloads]

    def poll(self, timeout: float) -> list[Event]:
        self._start_waiting()
        busy = [each.connection for each in self._running.values() if each.ending is None]
        system.has_news(busy, timeout)
        events, self._never_begun = self._never_begun, []
        for batch, slot in list(self._running.items()):
            events += _news(batch, slot)
            if slot.ending is not None:
                pool.give_back(self._running.pop(batch))
                if slot.ending.how == "done":
                    self._policy.learn(slot.ending.used_gpu)
                events.append(Ended(batch, slot.ending.how, slot.ending.detail))
        return events

    def salvage(self) -> list[Message]:
        return [each for batch, slot in self._running.items() for each in _news(batch, slot)]

    def close(self) -> None:
        try:
            wind_down(list(self._running.values()))
        finally:
            while self._running:
                pool.give_back(self._running.popitem()[1])
            self._files.clear()


def _news(batch: int, slot: Slot) -> list[Message]:
    pickles = slot.joiner.join(slot.advance())
    return [Message(batch, f"process {slot.pid}", pickle.loads(each)) for each in pickles]
