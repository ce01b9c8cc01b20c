"""Where and how folds run."""

from __future__ import annotations

import contextlib
import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

from foldpar.backends.dask.objects import is_dask_object, portable
from foldpar.checkpoint.pickles import load_stored
from foldpar.records import FoldRecord
from foldpar.stored_names import stored
from foldpar.transport.pickling import dump_result
from foldpar.types import BackendName, ShareWork

_NAMES = ("auto", "serial", "local", "dask")


@stored
@dataclass(frozen=True, repr=False)
class Executor:
    """Settings for running folds. It holds no resources, and survives `clone` and pickling.

    Parameters
    ----------
    backend : str, dask.distributed.Client or Dask cluster, default="auto"
        "local" uses worker processes that stay warm between calls, "serial" the caller, and
        "dask" the current Dask client or else a private cluster. "tcp://..." and "tls://..."
        name a scheduler. "auto" follows an active `joblib.parallel_config`, and otherwise is
        "local", except that a tiny job runs in the caller while no worker is warm.
    n_jobs : int, optional
        The most folds to run at once; 1 means in the caller. None and -1 mean every core that
        memory allows, -2 all cores but one.
    fold_timeout : float, optional
        Seconds after which one candidate's fit and scoring on one fold is stopped.
    retries : int, default=1
        Further attempts at a fold that killed its worker. An exception is never retried.
    checkpoint : path, optional
        A directory for finished folds. A run that is repeated does only what is missing.
    version : str, optional
        Vouches for your code and for the files that it reads: with a checkpoint, edits to them no
        longer prevent reuse. Data, splits, parameters and settings still count.
    random_state : int, optional
        Decides each fold's seed; by default it is drawn from NumPy's global generator.
    share_work : bool or "equivalent", default=True
        Whether candidates share what they have in common. With True the scores are the same.
        "equivalent" also cuts trees back from deeper ones, and starts a linear model from the
        next stronger penalty: scores then move as with another seed, or within the tolerance.
    devices : sequence of int, optional
        GPUs, counted within the visible ones; each running fold gets one to itself. By default,
        all of them if the job uses a GPU framework. An empty list hides them.
    fresh_workers : bool, default=False
        Whether every fold gets a new process.
    progress : "auto" or bool, default="auto"
        "auto" shows progress in terminals and notebooks, once a run has lasted a moment.
    on_fold : callable, optional
        Called in the caller with the record of each finished fold. If it raises, the rest are
        cancelled and the exception reaches you.

    Examples
    --------
    >>> from foldpar import cross_val_score
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> executor = Executor("local", n_jobs=2, fold_timeout=60)
    >>> len(cross_val_score(GaussianNB(), X, y, executor=executor))
    5
    """

    backend: BackendName = "auto"
    _: KW_ONLY
    n_jobs: int | None = None
    fold_timeout: float | None = None
    retries: int = 1
    checkpoint: str | os.PathLike[str] | None = None
    version: str | None = None
    random_state: int | None = None
    share_work: ShareWork = True
    devices: Sequence[int] | None = None
    fresh_workers: bool = False
    progress: bool | str = "auto"
    on_fold: Callable[[FoldRecord], object] | None = None

    def __post_init__(self) -> None:
        for name, (is_valid, expected) in _CHECKS.items():
            if not is_valid(getattr(self, name)):
                raise ValueError(f"{name} must be {expected}; got {getattr(self, name)!r}.")
        if self.devices is not None:
            object.__setattr__(self, "devices", tuple(map(int, self.devices)))
        if self.backend == "serial" and self.needs_isolation:
            raise ValueError(
                "fold_timeout, devices and fresh_workers need worker processes, and the serial "
                "backend has none. For one fold at a time, use n_jobs=1."
            )

    @classmethod
    def of(cls, executor: ExecutorLike, n_jobs: int | None = None) -> Executor:
        """Merge a function's `executor` and `n_jobs` arguments."""
        if not isinstance(executor, Executor):
            executor = cls("auto" if executor is None else executor)
        assert isinstance(executor, Executor)
        if n_jobs is None:
            return executor
        if executor.n_jobs not in (None, n_jobs):
            raise ValueError(
                f"n_jobs={n_jobs} contradicts the executor's n_jobs={executor.n_jobs}. Give one."
            )
        return replace(executor, n_jobs=n_jobs)

    @property
    def needs_isolation(self) -> bool:
        return bool(self.fold_timeout or self.fresh_workers) or self.devices is not None

    @property
    def is_equivalent(self) -> bool:
        return self.share_work == "equivalent"

    def __repr__(self) -> str:
        changed = (
            each.name for each in fields(self)[1:] if getattr(self, each.name) != each.default
        )
        options = "".join(f", {name}={getattr(self, name)!r}" for name in changed)
        return f"Executor({portable(self.backend)!r}{options})"

    def __deepcopy__(self, memo: Any) -> Executor:
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A client is stored as its address, and a callback only if it can be."""
        state = vars(self) | {"backend": portable(self.backend), "on_fold": None}
        state["checkpoint"] = self.checkpoint and os.fspath(self.checkpoint)  # for any system
        with contextlib.suppress(Exception):
            state["on_fold"] = self.on_fold and dump_result(self.on_fold)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, on_fold=None)
        with contextlib.suppress(AttributeError, ImportError, KeyError):  # defined elsewhere
            vars(self)["on_fold"] = state["on_fold"] and load_stored(state["on_fold"])

    def __fingerprint__(self) -> Any:
        # Nothing else changes a score.
        return (self.random_state, self.share_work) if self.is_equivalent else self.random_state


ExecutorLike = Executor | BackendName | None


def _is_backend(value: Any) -> bool:
    if isinstance(value, str):
        return value in _NAMES or value.startswith(("tcp://", "tls://", "gateway://"))
    return is_dask_object(value)


def _is_whole(value: Any, lowest: float = 0) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= lowest


def _is_device_list(value: Any) -> bool:
    is_list = isinstance(value, list | tuple | range)
    return is_list and all(map(_is_whole, value)) and len(set(value)) == len(value)


_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "backend": (
        _is_backend,
        '"auto", "serial", "local", "dask", a tcp:// or tls:// address, a Dask Client or a cluster',
    ),
    "n_jobs": (
        lambda v: v is None or (_is_whole(v, -1e9) and v != 0),
        "None or a non-zero integer",
    ),
    "fold_timeout": (
        lambda v: v is None or (isinstance(v, numbers.Real) and float(v) > 0),
        "None or a positive number of seconds",
    ),
    "retries": (_is_whole, "an integer that is not negative"),
    "checkpoint": (lambda v: v is None or isinstance(v, str | os.PathLike), "None or a path"),
    "version": (lambda v: v is None or isinstance(v, str), 'None or a string, such as "v1"'),
    "random_state": (
        lambda v: v is None or _is_whole(v),
        "None or an integer that is not negative",
    ),
    "share_work": (lambda v: v in (True, False, "equivalent"), 'True, False or "equivalent"'),
    "devices": (
        lambda v: v is None or _is_device_list(v),
        "None or a list of distinct GPU numbers",
    ),
    "progress": (lambda v: v in ("auto", True, False), '"auto", True or False'),
    "on_fold": (lambda v: v is None or callable(v), "None or a function"),
}
