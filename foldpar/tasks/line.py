"""How a fit talks to the caller while it runs, and what it says."""

from __future__ import annotations

from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from foldpar.inputs.watching import Accesses
from foldpar.records import Files, History, Key


class Resumption(NamedTuple):
    """What an attempt at a fit starts with."""

    attempt: int
    history: History
    files: Files


class Report(NamedTuple):
    fit: Key
    step: int  # from 1
    n_steps: int | None  # of the whole fit, if the function has said
    numbers: dict[str, float]
    seconds: float  # since this attempt began


class FilePart(NamedTuple):
    """Of a file for the save to come."""

    fit: Key
    digest: str
    offset: int
    data: bytes


class Save(NamedTuple):
    """A question. The answer lists the digests that the caller lacks; with none, it is done."""

    fit: Key
    files: Files
    is_final: bool
    accesses: Accesses | None  # since the last one


class Fetch(NamedTuple):
    """A question. The answer is up to so many bytes of these saved files, one after the other."""

    fit: Key
    parts: list[tuple[str, int, int]]  # a name, an offset and a size


Item = Report | FilePart | Save | Fetch


class Told(NamedTuple):
    """If the last of the items is a question, the batch waits for `Backend.answer`."""

    items: list[Item]
    is_question: bool


class Line(Protocol):
    """Its methods raise `Cancelled` once nobody wants the fit any more."""

    scratch: Path  # a name for a folder, which is removed if the fit's process dies

    def tell(self, item: Item) -> None:
        """Never waits for the caller."""

    def ask(self, question: Save | Fetch) -> Any: ...

    def flush(self) -> None:
        """Wait until all that was told is on its way."""

    def stop_clock(self) -> None:
        """The user's code has ended, so what follows does not count towards its time limit."""


caller_line: ContextVar[Line] = ContextVar("caller_line")
