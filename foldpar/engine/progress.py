"""One line of progress, in a terminal or a notebook. Short runs and pipes get none."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from foldpar.records import FoldRecord
from foldpar.wording import duration

_log = logging.getLogger("foldpar")
_QUIET_SECONDS = 1.5
_REFRESH_SECONDS = 0.25
_BAR_CELLS = 20


class Progress:
    """A thread draws it, so that it moves while a fit runs in the caller."""

    def __init__(self, setting: bool | str) -> None:
        self._setting = setting
        self._planned: dict[Hashable, int] = {}
        self._sums: dict[Hashable, tuple[float, int]] = {}
        self._done = self._reused = self._failed = 0
        self._started = time.monotonic()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def say(self, text: str) -> None:
        """Tell the user something that a log should hold too."""
        _log.log(logging.INFO if self._setting is False else logging.DEBUG, "%s", text)
        if self._setting is not False:
            print(f"foldpar: {text}", file=sys.stderr, flush=True)

    def expect(self, job: Hashable, n_fits: int) -> None:
        self._planned[job] = n_fits
        if self._thread is None and self._is_shown():
            self._thread = threading.Thread(target=self._draw, daemon=True)
            self._thread.start()

    def count(self, record: FoldRecord, candidate: Hashable) -> None:
        """`candidate` tells whose running mean the score belongs to."""
        self._done += 1
        self._reused += record.reused
        self._failed += record.failure is not None
        if self._thread and record.failure is None:
            total, count = self._sums.get(candidate, (0.0, 0))
            self._sums[candidate] = total + record.score, count + 1

    def close(self) -> None:
        self._stopping.set()
        if self._thread:
            self._thread.join(1)

    def _is_shown(self) -> bool:
        if self._setting == "auto":
            return _notebook() is not None or bool(sys.stderr and sys.stderr.isatty())
        return bool(self._setting)

    def _draw(self) -> None:
        if self._setting == "auto" and self._stopping.wait(_QUIET_SECONDS):
            return
        with _display() as show:
            while not self._stopping.is_set():
                show(self._line())
                self._stopping.wait(_REFRESH_SECONDS)
            show(self._line())

    def _line(self) -> str:
        total = max(sum(self._planned.copy().values()), self._done, 1)
        filled = _BAR_CELLS * self._done // total
        means = [score / count for score, count in self._sums.copy().values()]
        noun = "fits" if len(means) > 1 else "folds"
        words = [f"[{'#' * filled:.<{_BAR_CELLS}}] {self._done}/{total} {noun}"]
        if len(means) == 1:
            words.append(f"mean {means[0]:.4g}")
        elif means:
            words.append(f"means {min(means):.4g} to {max(means):.4g}")
        if self._failed:
            words.append(f"{self._failed} failed")
        spent, fitted = time.monotonic() - self._started, self._done - self._reused
        if fitted and self._done < total:
            words.append(f"{duration(spent / fitted * (total - self._done))} left")
        else:
            words.append(f"{duration(spent)} elapsed")
        return ", ".join(words)


def _notebook() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


@contextlib.contextmanager
def _display() -> Iterator[Callable[[str], Any]]:
    if _notebook():
        from IPython.display import display

        handle = display({"text/plain": ""}, raw=True, display_id=True)
        yield lambda line: handle.update({"text/plain": line}, raw=True)
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        options = {"auto_refresh": False, "transient": True, "redirect_stdout": sys.stdout.isatty()}
        with Live(console=Console(stderr=True), **options) as live:  # type: ignore[arg-type]
            yield lambda line: live.update(Text(line, no_wrap=True), refresh=True)
    else:
        printed = {""}

        def log(line: str) -> None:
            if (counts := line.partition(",")[0]) not in printed:
                printed.add(counts)
                print(line, file=sys.stderr, flush=True)

        yield log
