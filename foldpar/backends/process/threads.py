"""Keep a worker process within its share of the cores."""

import functools
import os
import sys
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from foldpar.internals.joblib import ThreadingBackend

# LOKY_MAX_CPU_COUNT is what `n_jobs=-1` and LightGBM's default count.
VARIABLES = (
    "BLIS_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

_applied: tuple[int, int] | None = None  # with the number of modules that were loaded then


def environment(threads: int) -> dict[str, str]:
    """Read by libraries as they load."""
    return dict.fromkeys(VARIABLES, str(threads))


def limit(threads: int) -> None:
    """Apply a limit to the libraries that are loaded and to those that will be."""
    global _applied
    if _applied == (threads, len(sys.modules)):
        return
    os.environ.update(environment(threads))
    if "numba" in sys.modules:  # its variable must not change once it has loaded
        numba = sys.modules["numba"]
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    _loaded_libraries(len(sys.modules)).limit(limits=threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    _applied = threads, len(sys.modules)


def single_threaded() -> Any:
    """A context in which the caller rounds, and breaks ties, as a worker with one core does."""
    return _loaded_libraries(len(sys.modules)).limit(limits=1)


@functools.lru_cache(maxsize=1)
def _loaded_libraries(n_modules: int) -> Any:
    return ThreadpoolController()


class _OwnShare(ThreadingBackend):
    """Nested joblib calls use threads, and no more than this worker's share."""

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        share = int(os.environ["LOKY_MAX_CPU_COUNT"])
        return min(int(super().effective_n_jobs(n_jobs)), share)


def nested_calls_limited() -> Any:
    return joblib.parallel_config(backend=_OwnShare(nesting_level=1))
