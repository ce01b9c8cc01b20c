"""Time each side of a comparison in a fresh process."""

from __future__ import annotations

import functools
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldpar.transport.pickling import Pickler

# Entering it does the untimed set-up. What it gives is the job, which returns its scores.
Side = Callable[[], AbstractContextManager[Callable[[], Any]]]

_WARM_SECONDS = 3.0
_MOST_WARM_RUNS = 9


class Timing(NamedTuple):
    cold: float  # the first run, which starts the workers
    warm: float  # the median of the later ones
    scores: np.ndarray

    def gap_to(self, other: Timing) -> float:
        """The largest difference between the scores, relative to those above 1."""
        gaps = np.abs(self.scores - other.scores) / np.maximum(1, np.abs(other.scores))
        return float(np.max(np.where(np.isnan(self.scores) & np.isnan(other.scores), 0, gaps)))


def measure(side: Side, environment: dict[str, str] | None = None) -> Timing:
    return Timing(*in_fresh_process(functools.partial(_time_here, side), environment))


def in_fresh_process(work: Callable[[], Any], environment: dict[str, str] | None = None) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "work.pickle")
        with path.open("wb") as file:
            pickle.dump(sys.path, file)
            Pickler(file).dump(work)
        command = [sys.executable, "-m", __name__, str(path)]
        child = subprocess.run(
            command, env=os.environ | (environment or {}), capture_output=True, text=True
        )
        if child.returncode:
            raise RuntimeError(f"The timed job failed: {child.stderr.strip()[-1500:]}")
        return pickle.loads(path.read_bytes())


def _time_here(side: Side) -> tuple[float, float, np.ndarray]:
    seconds: list[float] = []
    with side() as job:
        while len(seconds) <= _MOST_WARM_RUNS and sum(seconds[1:]) < _WARM_SECONDS:
            started = time.perf_counter()
            scores = job()
            seconds.append(time.perf_counter() - started)
    return seconds[0], float(np.median(seconds[1:])), np.asarray(scores, dtype=float)


def _work_here(path: Path) -> None:
    with path.open("rb") as file:
        sys.path[:] = pickle.load(file)
        work = pickle.load(file)
    path.write_bytes(pickle.dumps(work()))


if __name__ == "__main__":
    _work_here(Path(sys.argv[1]))
