"""The parts of joblib that it does not export."""

from typing import Any

from joblib.externals.loky.backend import get_context
from joblib.externals.loky.backend import resource_tracker as resource_tracker
from joblib.parallel import ThreadingBackend as ThreadingBackend
from joblib.parallel import get_active_backend


def loky_process(**options: Any) -> Any:
    """A process that needs no `__main__` guard, and takes `env=`."""
    return get_context("loky").Process(**options)


def active_backend() -> tuple[str, Any, int | None, bool]:
    """The name of its class, its Dask client, its `n_jobs`, and whether this is one of its jobs."""
    backend, n_jobs = get_active_backend()
    client = getattr(backend, "client", None)
    return type(backend).__name__, client, n_jobs, bool(backend.nesting_level)
