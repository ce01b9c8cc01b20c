"""Turn an executor's settings and the circumstances of a call into a backend."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from joblib.parallel import SequentialBackend, get_active_backend

from foldpar import machine
from foldpar.api.executor import Executor
from foldpar.backends.protocol import WORKER_NAME, Backend
from foldpar.backends.serial import SerialBackend
from foldpar.tasks.data import running_fold


def settle(executor: Executor) -> Executor:
    """Apply what surrounds the call: a fold that is running, or joblib's configuration."""
    if running_fold.get() is not None or multiprocessing.current_process().name == WORKER_NAME:
        seed, share_work = executor.random_state, executor.share_work
        return Executor("serial", random_state=seed, share_work=share_work, progress=False)
    if executor.backend != "auto":
        return executor
    active, n_jobs = get_active_backend()
    if type(active).__name__ == "DaskDistributedBackend" and executor.n_jobs != 1:
        return replace(executor, backend=active.client)
    if isinstance(active, SequentialBackend) or active.nesting_level:
        n_jobs = 1  # the cores are someone else's to fill
    return replace(executor, n_jobs=executor.n_jobs or n_jobs)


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
    if os.name != "posix":
        raise OSError("foldpar's workers need Linux or macOS. On Windows use WSL, or n_jobs=1.")
    if name not in ("auto", "local"):
        from foldpar.backends.dask import DaskBackend

        return DaskBackend(name, n_jobs, executor.devices, executor.fresh_workers, say)
    from foldpar.backends.local import LocalBackend
    from foldpar.backends.trial import TrialBackend

    workers = LocalBackend(n_jobs, executor.devices, executor.fresh_workers)
    may_try = name == "auto" and not executor.needs_isolation and TrialBackend.may_pay()
    return TrialBackend(workers) if may_try else workers
