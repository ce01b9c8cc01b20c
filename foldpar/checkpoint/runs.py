"""The calls that a checkpoint has seen: for `foldpar status`, and to say what has changed."""

from __future__ import annotations

import json
import time
from typing import NamedTuple

from foldpar import wording
from foldpar.checkpoint import records
from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.keys import Keys
from foldpar.records import FoldRecord


class StoredRun(NamedTuple):
    title: str
    started: float
    context: bytes
    candidates: list[tuple[bytes, str]]  # each key, with the parameters in words
    folds: list[bytes]
    sources: list[bytes]  # the keys that its results are under, the latest last
    aspects: dict[str, str] | None  # None in format 1

    def results(self, file: CheckpointFile, candidate: bytes) -> list[FoldRecord]:
        rows = (
            r
            for key in self.sources
            for r in file.read("results", context=key, candidate=candidate)
        )
        texts = {fold: text for _, _, fold, text, _ in rows}
        return [records.decode(texts[fold]) for fold in self.folds if fold in texts]


def write_run(
    file: CheckpointFile,
    name: bytes,
    title: str,
    labels: list[str],
    keys: Keys,
    sources: list[bytes],
) -> None:
    description = {
        "title": title,
        "started": time.time(),
        "candidates": [
            [key.hex(), text] for key, text in zip(keys.candidates, labels, strict=True)
        ],
        "folds": [fold.hex() for fold in keys.folds.values()],
        "sources": [each.hex() for each in sources],
        "aspects": keys.aspects,
    }
    file.write("runs", name, keys.context, json.dumps(description))


def stored_runs(file: CheckpointFile) -> list[StoredRun]:
    """The latest first."""
    runs = {}
    for name, context, text in file.read("runs"):
        fields = json.loads(text)
        runs[name] = StoredRun(
            fields["title"],
            fields["started"],
            context,
            [(bytes.fromhex(key), label) for key, label in fields["candidates"]],
            list(map(bytes.fromhex, fields["folds"])),
            list(map(bytes.fromhex, fields.get("sources", [context.hex()]))),
            fields.get("aspects"),
        )
    return sorted(runs.values(), key=lambda run: -run.started)


def difference_from(runs: list[StoredRun], title: str, keys: Keys) -> str | None:
    """How a job differs from the stored run that is most like it."""
    alike = [run for run in runs if run.title == title]
    differences = [
        [name for name, digest in keys.aspects.items() if run.aspects.get(name) != digest]
        for run in alike
        if run.aspects
    ]
    if alike and not differences:
        return "they are from foldpar 0.1.0, which may have read other inputs or given other scores"
    nearest = min(differences, key=len, default=[])
    if "the data" in nearest:  # other data get other draws
        nearest = ["the data"]
    return f"{wording.listed(nearest)} changed" if nearest else None
