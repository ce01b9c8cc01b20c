"""Dask's undocumented parts. They take its objects, so Dask is not imported here."""

from collections.abc import Awaitable, Callable
from typing import Any


def is_still_wanted(worker: Any, key: str) -> bool:
    """Whether a running task is neither cancelled nor on a worker that is closing."""
    task = worker.state.tasks.get(key)
    is_closing = worker.status.name in ("closing", "closed", "failed")
    return task is not None and task.state != "cancelled" and not is_closing


def declared_gpus(worker: Any) -> int:
    return int(worker.state.total_resources.get("GPU", 0))


def add_handler(worker: Any, operation: str, handler: Callable[..., Any]) -> None:
    worker.handlers[operation] = handler


def ask_worker(client: Any, worker: str, question: dict[str, Any]) -> Awaitable[dict[str, Any]]:
    """Through the scheduler. The answer is under the worker's address, unless it gave none."""
    return client.scheduler.broadcast(msg=question, workers=[worker], on_error="ignore")


def ask_for_identity(client: Any) -> Awaitable[dict[str, Any]]:
    """Unlike `scheduler_info`, it is never answered from a cache."""
    return client.scheduler.identity(n_workers=-1)
