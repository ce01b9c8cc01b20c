"""Recognise Dask's objects without importing Dask."""

from __future__ import annotations

import sys
from typing import Any


def is_dask_object(value: Any) -> bool:
    """Whether it is a client or a cluster. Dask is not imported to find out."""
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__}
    return ("distributed", "Client") in kinds or hasattr(value, "scheduler_address")


def portable(backend: Any) -> Any:
    """A client or cluster as its scheduler's address; anything else as it is."""
    if not is_dask_object(backend):
        return backend
    if hasattr(backend, "scheduler_address"):
        return backend.scheduler_address
    return backend.scheduler.address if backend.scheduler else "dask"


def dask_home(*values: Any) -> Any:
    """The client of the first Dask future; else "dask" for a collection; else None."""
    distributed, dask = sys.modules.get("distributed"), sys.modules.get("dask")
    for value in values:
        if distributed and isinstance(value, distributed.Future):
            return value.client
    return "dask" if dask and any(map(dask.is_dask_collection, values)) else None
