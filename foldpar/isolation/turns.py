"""Make the caller's threads take turns with all that a fold in the caller borrows.

That is the global generators, the user's globals and the settings of the process.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

from foldpar.system import system

_PATIENCE_SECONDS = 5


class _Turns:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.holder: int | None = None
        self.of_helpers: _Turns | None = None


_turns = _Turns()
system.after_fork(_turns.__init__)  # type: ignore[misc]


@contextlib.contextmanager
def my_turn() -> Iterator[None]:
    """Threads that a fold starts share its turn, and take turns among themselves."""
    turns: _Turns = getattr(threading.current_thread(), "_foldpar_turns", _turns)
    while not turns.lock.acquire(timeout=_PATIENCE_SECONDS):
        if turns.of_helpers and _waits_for_a_pool(turns.holder):
            turns = turns.of_helpers  # this thread may be the one that it is waiting for
    before, turns.holder = turns.holder, threading.get_ident()
    try:
        yield
    finally:
        turns.holder = before
        turns.lock.release()


@contextlib.contextmanager
def folds_turn() -> Iterator[None]:
    """`my_turn`, for code that may start threads which call foldpar."""
    with my_turn():
        owner, start = threading.current_thread(), threading.Thread.start
        turns: _Turns = getattr(owner, "_foldpar_turns", _turns)
        before, helpers, started = turns.of_helpers, _Turns(), []

        def start_as_helper(thread: Any) -> None:
            starter = threading.current_thread()
            if starter is owner or starter in started:
                started.append(thread)
                thread._foldpar_turns = helpers
            start(thread)

        # Threads know nothing of who started them, so that is noted as it happens.
        threading.Thread.start, turns.of_helpers = start_as_helper, helpers  # type: ignore[method-assign,assignment]
        try:
            yield
        finally:
            threading.Thread.start, turns.of_helpers = start, before  # type: ignore[method-assign]
            for thread in started:
                thread._foldpar_turns = turns


def _waits_for_a_pool(thread: int | None) -> bool:
    frame = sys._current_frames().get(thread or 0)
    caller = frame and frame.f_back
    is_waiting = frame is not None and frame.f_globals.get("__name__") == "threading"
    return is_waiting and caller is not None and "concurrent" in caller.f_code.co_filename
