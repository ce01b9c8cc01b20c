"""One public call: its backend, its checkpoint and its random draws."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldpar.backends.dask.objects import dask_home
from foldpar.backends.serial import SerialBackend
from foldpar.checkpoint.store import Checkpoint
from foldpar.engine.loop import Engine
from foldpar.engine.plans import Plan, Result
from foldpar.engine.progress import Progress
from foldpar.internals.catboost import adapt_catboost
from foldpar.isolation.turns import my_turn
from foldpar.planning.data import gather, gather_through
from foldpar.planning.estimators import can_be_flattened, title_of
from foldpar.planning.executor import Executor
from foldpar.planning.placement import open_backend, settle
from foldpar.planning.routing import groups_of
from foldpar.records import RunSummary
from foldpar.tasks.data import running_fold
from foldpar.types import Params

_log = logging.getLogger("foldpar")
_KNOWN_APART = ("X", "y", "groups", "executor", "study", "callbacks")


@dataclass
class Draws:
    """Uses of NumPy's global generator, which a resumed run must repeat."""

    random_state: int | None
    checkpoint: Checkpoint | None = None

    @contextlib.contextmanager
    def of(self, what: str) -> Iterator[None]:
        with my_turn(), self.replaying(what):
            yield

    def replaying(self, what: str) -> contextlib.AbstractContextManager[None]:
        """Like `of`, for code that takes too long to keep other threads waiting."""
        return (
            self.checkpoint.draws.replaying(what) if self.checkpoint else contextlib.nullcontext()
        )

    def name_of(self, identity: object) -> str | None:
        """The same in a resumed run; None without a checkpoint."""
        return self.checkpoint.name_of(identity) if self.checkpoint else None

    def remember(self, what: str | None, value: Any) -> None:
        if self.checkpoint and what:
            self.checkpoint.draws.remember(what, value)

    def recall(self, what: str | None) -> Any:
        return self.checkpoint.draws.recall(what) if self.checkpoint and what else None

    def seed(self) -> int:
        """Call it after splitting, so that `np.random.seed` gives scikit-learn's own folds."""
        if self.random_state is not None:
            return int(self.random_state)
        with self.of("seed"):
            return int(np.random.randint(2**31 - 1))


class Call:
    """A context manager. On leaving it, running fits are stopped and finished ones are stored."""

    def __init__(self, title: str, arguments: Params) -> None:
        """`arguments` are all those of the public function, under their usual names."""
        self._started = time.perf_counter()
        self.title, self.summary = title, RunSummary()
        X, y, groups = arguments["X"], arguments["y"], arguments["groups"]
        adapt_catboost()
        self.is_inside_a_fold = running_fold.get() is not None
        settings, notice = settle(Executor.of(arguments["executor"], arguments.get("n_jobs")))
        self.executor = settings
        with contextlib.ExitStack() as cleanup:
            self._progress = Progress(settings.progress)
            cleanup.callback(self._progress.close)
            if notice:
                self._progress.say(notice)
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
            if home is not None:
                digest = self._checkpoint is not None
                self.data = gather_through(self._backend, X, y, groups, digest=digest)
            self._caller = None
            if not self.data.is_remote and not isinstance(self._backend, SerialBackend):
                self._caller = SerialBackend()
                cleanup.callback(self._caller.close)
            if self._checkpoint:
                rest = {k: v for k, v in arguments.items() if k not in _KNOWN_APART}
                self._checkpoint.begin(title, self.data, rest, self._backend.first_changed)
            self.draws = Draws(settings.random_state, self._checkpoint)
            self._cleanup = cleanup.pop_all()

    @classmethod
    def on(cls, estimator: Any, arguments: Params) -> Call:
        """A search's own executor serves both levels, unless the outer call has one."""
        changes = {}
        if arguments["executor"] is None and can_be_flattened(estimator):
            changes["executor"] = estimator.executor
        if "params" in arguments:
            changes["groups"] = groups_of(arguments["groups"], arguments["params"])
        return cls(title_of(estimator), arguments | changes)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._checkpoint and error is None:
            self._checkpoint.draws.finish()
        self._cleanup.close()

    def say(self, text: str) -> None:
        self._progress.say(text)

    def expect(self, part: Hashable, n_fits: int) -> None:
        """For the progress bar, where a plan knows better than its requests show."""
        self._progress.expect(part, n_fits)

    @property
    def n_slots(self) -> int:
        return max(1, self._backend.capacity().slots)

    def execute(self, plan: Plan[Result]) -> Result:
        is_auto = self.executor.backend == "auto" and not self.executor.needs_isolation
        engine = Engine(
            self._backend,
            self._progress,
            self._checkpoint,
            self.summary,
            self.executor.retries,
            self.executor.fold_timeout,
            self._caller,
            may_move=is_auto,
        )
        result = engine.run(plan)
        has_moved = is_auto and engine.backend is not self._backend
        where = "in the caller (it cannot travel)" if has_moved else self._backend.describe()
        is_all_reused = 0 < self.summary.n_fits <= self.summary.n_reused  # a refit counts as none
        self.summary.where = "from the checkpoint" if is_all_reused else where
        self.summary.wall_seconds = time.perf_counter() - self._started
        _log.debug("%s ran %s, with %r.", self.title, self.summary.where, self.executor)
        return result
