"""Progress in a terminal or a notebook: a bar, and a line for each fold that reports."""

from __future__ import annotations

import contextlib
import logging
import statistics
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from foldpar.records import FoldRecord
from foldpar.types import Params
from foldpar.wording import duration, plain, reported, settings, shortened

_log = logging.getLogger("foldpar")
_QUIET_SECONDS = 1.5
_REFRESH_SECONDS = 0.25
_BAR_CELLS = 20
_MOST_FOLDS = 16
_MOST_SECONDS_UNLOGGED = 60


class RunningFold(NamedTuple):
    split: int
    params: Params
    step: int
    n_steps: int | None
    numbers: dict[str, float]
    step_seconds: float
    heard_at: float

    def line(self, usual_steps: int | None) -> str:
        """Its length is what it says, or else that of the folds that have ended."""
        n_steps = self.n_steps or usual_steps or 0
        step = f"fold {self.split}: step {self.step}" + f" of {n_steps}" * bool(self.n_steps)
        pace = f"{duration(self.step_seconds)} a step"
        if self.step <= n_steps:
            since = min(time.monotonic() - self.heard_at, self.step_seconds)
            pace = f"{duration(max((n_steps - self.step) * self.step_seconds - since, 0))} left"
        params = f" ({shortened(settings(self.params), 80)})" * bool(self.params)
        return plain(f"  {', '.join(filter(None, [step, reported(self.numbers), pace]))}{params}")


class Progress:
    """A thread draws it, so that it moves while a fit runs in the caller."""

    def __init__(self, setting: bool | str) -> None:
        self._setting = setting
        self._planned: dict[Hashable, int] = {}
        self._sums: dict[Hashable, tuple[float, int]] = {}
        self._done = self._reused = self._failed = 0
        self._running: dict[Hashable, RunningFold] = {}
        self._lengths: deque[int] = deque(maxlen=25)  # of the latest histories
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
            self._lengths.extend(filter(None, [len(record.history)]))
            total, count = self._sums.get(candidate, (0.0, 0))
            self._sums[candidate] = total + record.score, count + 1

    def show(self, fit: Hashable, fold: RunningFold | None) -> None:
        if fold:
            self._running[fit] = fold
        else:
            self._running.pop(fit, None)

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
                show(self._lines())
                self._stopping.wait(_REFRESH_SECONDS)
            show(self._lines()[:1])

    def _lines(self) -> list[str]:
        folds, lengths = list(self._running.copy().values()), self._lengths.copy()
        usual = statistics.median_high(lengths) if lengths else None
        begun = sum(min(e.step / n, 1) for e in folds if (n := e.n_steps or usual))
        more = [f"  and {len(folds) - _MOST_FOLDS} more"] * (len(folds) > _MOST_FOLDS)
        return [self._bar(begun), *(each.line(usual) for each in folds[:_MOST_FOLDS]), *more]

    def _bar(self, begun: float) -> str:
        """`begun` is how much of the running folds is done, in folds."""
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
        spent, fitted = time.monotonic() - self._started, self._done - self._reused + begun
        if fitted and self._done < total:
            words.append(f"{duration(spent / fitted * max(total - self._done - begun, 0))} left")
        else:
            words.append(f"{duration(spent)} elapsed")
        return ", ".join(words)


def _notebook() -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


@contextlib.contextmanager
def _display() -> Iterator[Callable[[list[str]], Any]]:
    if _notebook():
        from IPython.display import display

        handle = display({"text/plain": ""}, raw=True, display_id=True)
        yield lambda lines: handle.update({"text/plain": "\n".join(lines)}, raw=True)
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        options = {"auto_refresh": False, "transient": True, "redirect_stdout": sys.stdout.isatty()}
        with Live(console=Console(stderr=True), **options) as live:  # type: ignore[arg-type]
            yield lambda lines: live.update(Text("\n".join(lines), no_wrap=True), refresh=True)
    else:
        yield _Log()


class _Log:
    """Prints the bar when a fold ends, and the running folds at lengthening intervals."""

    def __init__(self) -> None:
        self._counts, self._began, self._due = "", time.monotonic(), 0.0
        self._steps: set[str] = set()

    def __call__(self, lines: list[str]) -> None:
        new, counts, now = [], lines[0].partition(",")[0], time.monotonic()
        if counts != self._counts:
            new, self._counts = lines[:1], counts
        if now >= self._due and lines[1:]:
            steps = {each.partition(",")[0] + each.partition("(")[2]: each for each in lines[1:]}
            new += (line for step, line in steps.items() if step not in self._steps)
            self._steps = set(steps)
            self._due = now + min((now - self._began) / 10, _MOST_SECONDS_UNLOGGED)
        if new:
            print("\n".join(new), file=sys.stderr, flush=True)
