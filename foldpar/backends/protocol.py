"""What the engine asks of a backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from foldpar.inputs.stamps import Input, first_changed
from foldpar.tasks.line import Told
from foldpar.transport.payload import Payload

WORKER_NAME = "foldpar-worker"  # of a worker's process


class Batch(NamedTuple):
    """Call `run(payloads)`, and pass on all that it yields."""

    id: int
    run: Callable[[Sequence[Payload]], Iterator[object]]
    payloads: Sequence[Payload]
    threads: int
    time_limit: float | None  # between one yield and the next
    seconds_left: float | None  # estimated, for all the work that is waiting
    hear: Callable[[Told], Any]  # for a fit in the caller, whose line cannot wait for `poll`


class Message(NamedTuple):
    """Something that a batch yielded, printed, logged or told."""

    batch: int
    worker: str
    content: Any


class Ended(NamedTuple):
    """A batch is over. It is "lost" if its worker went away through no known fault of its own."""

    batch: int
    how: Literal["done", "crash", "timeout", "lost"]
    detail: str = ""


Event = Message | Ended


class Capacity(NamedTuple):
    """How much a backend can take just now."""

    slots: int  # batches at once
    cores: int = 1  # to be divided among the batches of one node
    nodes: int = 1
    overflow: int = 0  # further batches that may join a last, incomplete round
    long_seconds: float = 1.0  # shorter folds are not worth such a batch
    batch_seconds: float = 0.1  # work enough to make a batch's overhead small

    @property
    def patience(self) -> float:
        """After this long, a batch begins no further task."""
        return 2 * self.batch_seconds


class Backend(Protocol):
    is_cluster: bool = False  # then workers lack the caller's files and its environment

    def describe(self) -> str:
        """Where the work ran, for the report."""

    def prepare(self, payloads: Sequence[Payload]) -> None:
        """Meet the payloads of batches to come. Raises if they cannot get to the workers."""

    def capacity(self) -> Capacity: ...

    def submit(self, batch: Batch) -> None: ...

    def cancel(self, batch: int) -> None:
        """Stop it soon. It still ends with an event, and as "done"."""

    def answer(self, batch: int, content: object) -> None:
        """Answer the question that a batch has sent as a `Message`."""
        return None

    def poll(self, timeout: float) -> list[Event]:
        """Wait for events, for about `timeout` seconds at most."""

    def fetch(self, value: Any) -> Any:
        """Bring y or groups to the caller, if they are where the workers are."""
        return value

    def adopt(self, X: Any, *, digest: bool) -> tuple[Payload, int] | None:
        """If X is where the workers are: a payload, whose content is its digest, and its length."""
        return None

    def first_changed(self, inputs: list[Input]) -> int | None:
        """The position of the first that, as workers see it, is not as it was stamped."""
        return first_changed(inputs)

    def salvage(self) -> list[Message]:
        """When a call is broken off: what was yielded and is not here yet, if it comes quickly."""
        return []

    def close(self) -> None:
        """Stop what is still running. Idle workers stay warm."""
