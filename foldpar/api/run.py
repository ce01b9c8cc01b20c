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
from foldpar.engine.checkpoint import Checkpoint
from foldpar.engine.job import Job, Plan, Records, Wave
from foldpar.engine.loop import Engine
from foldpar.engine.progress import Progress
from foldpar.generators import generators_to_myself
from foldpar.records import RunSummary


@dataclass
class Draws:
    """Uses of NumPy's global generator, which a resumed run must repeat."""

    random_state: int | None
    checkpoint: Checkpoint | None = None
    subject: Any = None

    @contextlib.contextmanager
    def of(self, what: str) -> Iterator[None]:
        with generators_to_myself(), contextlib.ExitStack() as stack:
            if self.checkpoint:
                stack.enter_context(self.checkpoint.replaying(self.subject, what))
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
        self, title: str, executor: Any, n_jobs: int | None, X: Any, y: Any, groups: Any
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
                self._checkpoint = Checkpoint(Path(settings.checkpoint).expanduser())
                cleanup.callback(self._checkpoint.close)
            home = dask_home(X, y, groups)
            if home is None:  # bad data is refused before anything is started for it
                self.data = gather(X, y, groups)
            self._backend = open_backend(settings, self._progress.say, home)
            cleanup.callback(self._backend.close)
            if home is not None:
                digest = self._checkpoint is not None
                self.data = gather_on_cluster(self._backend, X, y, groups, digest=digest)
            subject = self._checkpoint and (title, self.data.shipped.digest)
            self.draws = Draws(settings.random_state, self._checkpoint, subject)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def n_slots(self) -> int:
        return max(1, self._backend.capacity().slots)

    def execute(self, plans: Sequence[Plan[Any]]) -> list[Any]:
        """Run the plans in one pool, and return what each returns."""
        results = Engine(
            self._backend,
            self._progress,
            self._checkpoint,
            self.summary,
            self.executor.retries,
            self.executor.fold_timeout,
            self.executor.on_fold,
        ).run(plans)
        ran = self.summary.n_reused < self.summary.n_fits
        self.summary.where = self._backend.describe() if ran else "from the checkpoint"
        self.summary.wall_seconds = time.perf_counter() - self._started
        return results


def whole(job: Job) -> Plan[Records]:
    """The plan that runs all of a job at once."""
    return (yield Wave(job))
