"""Get a Dask client from whatever the user gave."""

from __future__ import annotations

import contextlib
import logging
import sys
import tempfile
from typing import Any

import dask
from distributed import Client, LocalCluster, SpecCluster, default_client

from foldpar import machine

_CONNECT_SECONDS = 10


def connect(target: Any, n_jobs: int | None, cleanup: contextlib.ExitStack) -> tuple[Any, str]:
    """A client and its description. Whatever is started here is closed by `cleanup`."""
    if target == "dask":
        try:
            target = default_client()
        except ValueError:
            log = logging.getLogger("distributed")  # or it would chatter into the script's log
            cleanup.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
            cluster = cleanup.enter_context(_private_cluster(n_jobs or machine.cores()))
            return _own_client(cluster, cleanup), "a private Dask cluster"
    client = target if isinstance(target, Client) else _own_client(target, cleanup)
    if client.asynchronous:
        raise ValueError("foldpar waits for its results, so it needs a synchronous Dask Client.")
    if client.status != "running":
        raise ConnectionError(f"The Dask client is not connected: its status is {client.status!r}.")
    return client, f"the Dask cluster at {client.scheduler.address}"


def _own_client(target: Any, cleanup: contextlib.ExitStack) -> Any:
    options: dict[str, Any] = {"timeout": _CONNECT_SECONDS, "set_as_default": False}
    if not isinstance(target, str | SpecCluster):  # a gateway's is no more than an address and keys
        target, options["security"] = target.scheduler_address, getattr(target, "security", None)
    try:
        client = Client(target, **options)
    except OSError as error:
        raise ConnectionError(
            f"The Dask scheduler at {target} did not answer within {_CONNECT_SECONDS} s. "
            f"Check the address, and that `dask scheduler` is running there. ({error})"
        ) from None
    cleanup.callback(_close, client)
    return client


def _close(client: Any) -> None:
    with contextlib.suppress(OSError):  # its scheduler may be gone
        client.close(timeout=1)


def _private_cluster(n_slots: int) -> Any:
    # Fits get processes of their own anyway. With the worker in this process, a script needs no
    # `__main__` guard, and nothing outlives the caller.
    # It never spills, so its scratch folders can go at once, where a kill could not leave them.
    search_path = list(sys.path)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        # Windows could not remove a lock that is held.
        dask.config.set(
            {"temporary-directory": scratch, "distributed.worker.use-file-locking": False}
        ),
    ):
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=n_slots,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
    sys.path[:] = search_path
    return cluster
