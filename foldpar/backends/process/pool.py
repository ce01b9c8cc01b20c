"""This process's warm slots and shared data, kept between calls and released when idle."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from foldpar.backends.process.gpus import Claim
from foldpar.backends.process.payload_file import PayloadFile
from foldpar.backends.process.slot import DESCRIPTORS_OF_A_SLOT, Slot
from foldpar.system import system

_log = logging.getLogger("foldpar")
_IDLE_SECONDS = 300
_LEAK_BYTES = 2**29
_MOST_FILES = 32
_SPARE_DESCRIPTORS = 192  # for those files, and for the rest of the program
_VOLATILE = {"PYTEST_CURRENT_TEST", "COLUMNS", "LINES", "_"}


@dataclass
class _History:
    surroundings: Any  # None if the slot is never to be used again
    first_memory: int | None = None
    idle_since: float = 0.0


def surroundings() -> Any:
    """What a new worker would inherit. When that changes, warm workers are out of date."""
    variables = {name: value for name, value in os.environ.items() if name not in _VOLATILE}
    return os.getcwd(), list(sys.path), variables


def most_slots(wanted: int) -> int:
    """So many, or as many as the limit on open files allows once it has been raised."""
    limit = system.allow_open_files(wanted * DESCRIPTORS_OF_A_SLOT + _SPARE_DESCRIPTORS)
    return min(
        wanted, max(1, (limit - min(_SPARE_DESCRIPTORS, limit // 2)) // DESCRIPTORS_OF_A_SLOT)
    )


class Pool:
    """Safe to use from several threads."""

    def __init__(self) -> None:
        self._slots: weakref.WeakKeyDictionary[Slot, _History] = weakref.WeakKeyDictionary()
        self._start_empty()
        system.after_fork(self._start_empty)

    def _start_empty(self) -> None:
        for slot in list(self._slots):
            slot.disown()
        self._slots.clear()
        self._lock = threading.RLock()
        self._idle: list[Slot] = []
        self._files: OrderedDict[str, PayloadFile] = OrderedDict()
        self._used_at = 0.0
        self._has_sweeper = False

    def is_warm(self) -> bool:
        return bool(self._slots)

    def seconds_to_have(self, n_slots: int) -> float:
        """The wait for so many slots, judged by how long those here took to start."""
        with self._lock:
            starts = [slot.start_seconds for slot in self._slots]
        return max(starts, default=0) if len(starts) < n_slots else 0

    def n_busy(self) -> int:
        return len(self._slots) - len(self._idle)

    def take(
        self,
        n_threads: int,
        inherited: Any,
        *,
        fresh: bool,
        gpus: Sequence[str] | None,
        variables: dict[str, str] | None = None,
    ) -> Slot | None:
        """None if those GPUs are all in use. An empty list hides them."""
        claim = Claim.any_of(gpus) if gpus else None
        if gpus and claim is None:
            return None
        variables = dict(variables or {})
        if gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = claim.gpu if claim else ""
        # Only the end of a process is sure to free a GPU's memory.
        slot = self._warm_or_new(
            n_threads, variables, None if fresh or claim else (inherited, variables)
        )
        slot.claim = claim
        return slot

    def _warm_or_new(self, n_threads: int, variables: dict[str, str], inherited: Any) -> Slot:
        """A warm slot that inherited the same, else a new one. With None, one for a single use."""
        with self._lock:
            while self._idle and inherited is not None:
                slot = self._idle.pop()
                if self._slots[slot].surroundings == inherited and slot.is_alive():
                    return slot
                self._retire(slot)
            most_slots(len(self._slots) + 1)
            slot = Slot(n_threads, variables)
            self._slots[slot] = _History(inherited)
            return slot

    def give_back(self, slot: Slot) -> None:
        """Keep a slot warm, unless it is busy, broken or leaking."""
        history = self._slots[slot]
        memory = slot.private_memory()
        history.first_memory = history.first_memory or memory
        is_sound = slot.ending is not None and slot.ending.how == "done" and slot.is_alive()
        if not is_sound or not history.surroundings or memory > history.first_memory + _LEAK_BYTES:
            if is_sound and history.surroundings:
                _log.info("A worker is replaced: its memory has grown to %d MB.", memory >> 20)
            self._retire(slot)
            return
        with self._lock:
            history.idle_since = time.monotonic()
            self._idle.append(slot)
            self._touch()

    def _retire(self, slot: Slot) -> None:
        slot.kill()
        if slot.claim:
            slot.claim.release()
        with self._lock:
            del self._slots[slot]

    def files(self, tokens: Sequence[str], frames_of: Callable[[str], Any]) -> list[PayloadFile]:
        """The files of these payloads. Only those not kept from earlier are written."""
        with self._lock:
            for token in tokens:
                if token not in self._files:
                    self._files[token] = PayloadFile(token, frames_of(token))
                self._files.move_to_end(token)
            files = [self._files[token] for token in tokens]
            while len(self._files) > len(set(tokens)) and self._holds_too_much():
                self._files.popitem(last=False)
            self._touch()
        return files

    def _holds_too_much(self) -> bool:
        n_bytes = sum(file.nbytes for file in self._files.values())
        is_large = n_bytes > 2**26 and n_bytes > psutil.virtual_memory().total / 20
        return is_large or len(self._files) > _MOST_FILES

    def _touch(self) -> None:
        self._used_at = time.monotonic()
        if not self._has_sweeper:
            self._has_sweeper = True
            threading.Thread(target=self._sweep, name="foldpar-sweeper", daemon=True).start()

    def _sweep(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS / 10)
            self.release(idle_for=_IDLE_SECONDS)

    def release(self, idle_for: float = 0) -> None:
        """End the slots, and drop the data, that have not been used for so many seconds."""
        before = time.monotonic() - idle_for
        with self._lock:
            for slot in [s for s in self._idle if self._slots[s].idle_since <= before]:
                self._idle.remove(slot)
                self._retire(slot)
            if self._used_at <= before and not self.n_busy():
                self._files.clear()


pool = Pool()
