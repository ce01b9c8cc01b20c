"""One public call: its backend, its checkpoint and its random draws."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldpar.api.data import dask_home, gather, gather_on_cluster
from foldpar.api.executor import Executor
from foldpar.api.placement import open_backend, settle
from foldpar.backends.serial import SerialBackend
from foldpar.checkpoint.store import Checkpoint
from foldpar.engine.job import Plan, Records, Wave
from foldpar.engine.loop import Engine
from foldpar.engine.progress import Progress
from foldpar.isolation.turns import my_turn
from foldpar.records import RunSummary
from foldpar.tasks.job import Job


@dataclass
class Draws:
    """Uses of NumPy's global generator, which a resumed run must repeat."""

    random_state: int | None
    checkpoint: Checkpoint | None = None

    @contextlib.contextmanager
    def of(self, what: str) -> Iterator[None]:
        with my_turn(), contextlib.ExitStack() as stack:
            if self.checkpoint:
                stack.enter_context(self.checkpoint.draws.replaying(what))
            yield

    def seed(self) -> int:
        """Call it after splitting, so that `np.random.seed` gives scikit-learn's own folds."""
        if self.random_state is not None:
            return int(self.random_state)
        with self.of("seed"):
            return int(np.random.randint(2**31 - 1))


class Run:
    """A context manager. On leaving it, running fits are stopped and finished ones are stored."""

    def __init__(
        self, title: str, executor: Any, n_jobs: int | None, X: Any, y: Any, groups: Any, call: Any
    ) -> None:
        self._started = time.perf_counter()
        self.title = title
        self.summary = RunSummary()
        settings = self.executor = settle(Executor.of(executor, n_jobs))
        with contextlib.ExitStack() as cleanup:
            self._progress = Progress(settings.progress)
            cleanup.callback(self._progress.close)
            self._checkpoint = None
            if settings.checkpoint is not None:
                folder = Path(settings.checkpoint).expanduser()
                self._checkpoint = Checkpoint(folder, settings.version, self._progress.say)
                cleanup.callback(self._checkpoint.close)
            home = dask_home(X, y, groups)
            if home is None:  # bad data is refused before anything is started for it
                self.data = gather(X, y, groups)
            self._backend = open_backend(settings, self._progress.say, home)
            cleanup.callback(self._backend.close)
            self._caller = None
            if dask_home(X) is None and not isinstance(self._backend, SerialBackend):
                self._caller = SerialBackend()
                cleanup.callback(self._caller.close)
            if home is not None:
                digest = self._checkpoint is not None
                self.data = gather_on_cluster(self._backend, X, y, groups, digest=digest)
            if self._checkpoint:
                arguments = {
                    k: v for k, v in call.items() if k not in ("X", "y", "groups", "executor")
                }
                self._checkpoint.begin(
                    title, self.data.shipped, arguments, self._backend.first_changed
                )
            self.draws = Draws(settings.random_state, self._checkpoint)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._checkpoint and error is None:
            self._checkpoint.draws.finish()
        self._cleanup.close()

    @property
    def n_slots(self) -> int:
        return max(1, self._backend.capacity().slots)

    def execute(self, plans: Sequence[Plan[Any]]) -> list[Any]:
        """Run the plans in one pool, and return what each returns."""
        is_auto = self.executor.backend == "auto" and not self.executor.needs_isolation
        engine = Engine(
            self._backend,
            self._progress,
            self._checkpoint,
            self.summary,
            self.executor.retries,
            self.executor.fold_timeout,
            self.executor.on_fold,
            self._caller,
            may_move=is_auto,
        )
        results = engine.run(plans)
        has_moved = is_auto and engine.backend is not self._backend
        where = "in the caller (it cannot travel)" if has_moved else self._backend.describe()
        ran = self.summary.n_reused < self.summary.n_fits
        self.summary.where = where if ran else "from the checkpoint"
        self.summary.wall_seconds = time.perf_counter() - self._started
        return results


def whole(job: Job) -> Plan[Records]:
    """The plan that runs all of a job at once."""
    return (yield Wave(job))
