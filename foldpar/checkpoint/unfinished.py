"""What a fit has reported and saved so far, and the rows that hold it."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass, field

from foldpar.checkpoint.file import CheckpointFile
from foldpar.records import FileEntry, Files, History

Place = tuple[bytes, bytes, bytes]  # the keys of a context, a candidate and a fold
_FIELDS = ("attempt", "n_saved", "root", "save", "files", "worker", "started")


@dataclass
class UnfinishedFit:
    attempt: int = 0
    history: History = field(default_factory=list)
    n_saved: int = 0  # steps of the history
    root: str | None = None  # the name of the folder that holds its saves,
    save: str | None = None  # and of the last one in there
    files: Files = field(default_factory=dict)
    worker: str = ""
    started: float = 0.0  # this attempt, in Unix time
    heard: float = 0.0


def write_state(file: CheckpointFile, place: Place, fit: UnfinishedFit) -> None:
    file.write("unfinished", *place, json.dumps({name: getattr(fit, name) for name in _FIELDS}))


def write_reports(file: CheckpointFile, place: Place, history: History, start: int) -> None:
    """The steps from `start` on. They replace any later ones that were written before."""
    file.write("reports", *place, start, json.dumps([time.time(), history[start:]]))


def forget_reports(file: CheckpointFile, place: Place) -> None:
    file.delete("reports", *place)


def forget(file: CheckpointFile, place: Place) -> None:
    forget_reports(file, place)
    file.delete("unfinished", *place)


def read_fits(file: CheckpointFile, context: bytes, candidate: bytes) -> dict[bytes, UnfinishedFit]:
    """By the key of the fold."""
    fits = {}
    for _, _, fold, text in file.read("unfinished", context=context, candidate=candidate):
        fit = fits[fold] = UnfinishedFit(**json.loads(text))
        fit.files = {name: FileEntry(*entry) for name, entry in fit.files.items()}
    rows = file.read("reports", context=context, candidate=candidate) if fits else []
    chunks = [(*json.loads(text), fold, start) for _, _, fold, start, text in rows if fold in fits]
    for heard, steps, fold, start in sorted(chunks, key=lambda each: each[3]):
        if heard >= fits[fold].started:  # else it is an earlier attempt's
            fits[fold].history[start:], fits[fold].heard = steps, heard
    return fits
