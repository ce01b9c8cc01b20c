"""Turn an executor's settings and the circumstances of a call into a backend."""

from __future__ import annotations

import logging
import multiprocessing
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from foldpar import machine
from foldpar.backends.protocol import WORKER_NAME, Backend
from foldpar.backends.serial import SerialBackend
from foldpar.internals.joblib import active_backend
from foldpar.planning.executor import Executor
from foldpar.tasks.data import running_fold

_log = logging.getLogger("foldpar")
_WHY_SERIAL = {False: "is set to be sequential", True: "is using the cores already"}


def settle(executor: Executor) -> tuple[Executor, str | None]:
    """Apply what surrounds the call: a fold that is running, or joblib's configuration.

    Also returns what the user should be told, if that cannot be followed.
    """
    if running_fold.get() is not None or multiprocessing.current_process().name == WORKER_NAME:
        seed, share_work = executor.random_state, executor.share_work
        return Executor("serial", random_state=seed, share_work=share_work, progress=False), None
    if executor.backend != "auto":
        return executor, None
    name, client, n_jobs, is_nested = active_backend()
    if name == "DaskDistributedBackend" and executor.n_jobs != 1:
        _log.debug("Folds run on Dask, as joblib's configuration asks.")
        return replace(executor, backend=client), None
    notice = None
    if name == "SequentialBackend" or is_nested:
        _log.debug("Folds run in the caller, since joblib %s.", _WHY_SERIAL[is_nested])
        n_jobs = 1
    elif name != "LokyBackend" and (executor.n_jobs or n_jobs) != 1:
        notice = f"joblib's {name} is active, and cannot be followed. Folds run on this machine."
    return replace(executor, n_jobs=executor.n_jobs or n_jobs), notice


def open_backend(executor: Executor, say: Callable[[str], None], home: Any = None) -> Backend:
    """`home` is the Dask client, or "dask", when the data is on a cluster."""
    name, n_jobs = executor.backend, executor.n_jobs
    if n_jobs is not None and n_jobs < 0:
        n_jobs = None if n_jobs == -1 else max(1, machine.cores() + 1 + n_jobs)
    if home is not None and name in ("serial", "local"):
        raise ValueError(
            f"The data is a Dask object, which the {name} backend would have to fetch. Use a Dask "
            "backend, or compute the data first."
        )
    if home is not None and name in ("auto", "dask"):
        name = home
    if name == "serial" or (name == "auto" and n_jobs == 1 and not executor.needs_isolation):
        return SerialBackend()
    if name not in ("auto", "local"):
        from foldpar.backends.dask.backend import DaskBackend

        return DaskBackend(name, n_jobs, executor.devices, executor.fresh_workers, say)
    from foldpar.backends.in_process import InProcessFirstBackend
    from foldpar.backends.local import LocalBackend

    workers = LocalBackend(n_jobs, executor.devices, executor.fresh_workers)
    may_stay = name == "auto" and not executor.needs_isolation and InProcessFirstBackend.may_pay()
    return InProcessFirstBackend(workers) if may_stay else workers
