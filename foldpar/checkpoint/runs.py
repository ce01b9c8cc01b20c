"""The jobs that a checkpoint has seen: for its readers, and to say what has changed."""

from __future__ import annotations

import ast
import json
import re
import time
from typing import Any, NamedTuple

import numpy as np

from foldpar import wording
from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.keys import Keys
from foldpar.records import Key
from foldpar.stats.scheme import Scheme
from foldpar.tasks.job import Job
from foldpar.types import Params


class RunDescription(NamedTuple):
    name: bytes
    title: str
    started: float
    context: bytes
    candidates: list[tuple[bytes, Params]]
    folds: dict[int, bytes]
    sources: list[bytes]  # the keys that its results are under, the latest last
    aspects: dict[str, str] | None  # None in format 1
    scheme: Scheme
    notes: dict[str, Any]
    role: str
    part_of: tuple[bytes, Key] | None


def write_run(
    file: CheckpointFile,
    name: bytes,
    job: Job,
    keys: Keys,
    sources: list[bytes],
    whole: bytes | None,
) -> None:
    """`whole` names the run that it is a part of."""
    params = ({str(k): _plain(v) for k, v in each.items()} for each in job.candidates)
    description = {
        "title": job.title,
        "started": time.time(),
        "candidates": [
            [key.hex(), each] for key, each in zip(keys.candidates, params, strict=True)
        ],
        "folds": [fold.hex() for fold in keys.folds.values()],
        "indices": list(keys.folds),
        "sources": [each.hex() for each in sources],
        "aspects": keys.aspects,
        "scheme": job.scheme._replace(digest=job.scheme.digest.hex()),  # type: ignore[arg-type]
        "notes": job.notes,
        "role": job.role,
        "part_of": whole and job.part_of and (whole.hex(), job.part_of[1]),
    }
    file.write("runs", name, keys.context, json.dumps(description, default=np.generic.item))


def _plain(value: Any) -> Any:
    """A parameter as JSON has it, or else in words."""
    if isinstance(value, list | tuple) and len(value) <= 100:
        return list(map(_plain, value))
    is_simple = value is None or isinstance(value, str | int | float | np.number | np.bool_)
    return value if is_simple and not np.iscomplexobj(value) else wording.setting(value)


def stored_runs(file: CheckpointFile) -> list[RunDescription]:
    """The latest first."""
    runs = {
        name: _described(name, context, json.loads(text))
        for name, context, text in file.read("runs")
    }
    return sorted(runs.values(), key=lambda run: -run.started)


def _described(name: bytes, context: bytes, fields: dict[str, Any]) -> RunDescription:
    """Format 1 had the parameters only in words, and did not say how the rows were split."""
    folds = list(map(bytes.fromhex, fields["folds"]))
    unknown = "splits of foldpar 0.1.0", "unknown", len(folds), 0, 0, 1, False, ""
    scheme, part_of = Scheme(*fields.get("scheme", unknown)), fields.get("part_of")
    return RunDescription(
        name,
        fields["title"],
        fields["started"],
        context,
        [(bytes.fromhex(key), _params(each)) for key, each in fields["candidates"]],
        dict(zip(fields.get("indices", range(len(folds))), folds, strict=True)),
        list(map(bytes.fromhex, fields.get("sources", [context.hex()]))),
        fields.get("aspects"),
        scheme._replace(digest=bytes.fromhex(str(scheme.digest))),
        fields.get("notes", {}),
        fields.get("role", "fold"),
        part_of and (bytes.fromhex(part_of[0]), tuple(part_of[1])),
    )


def _params(stored: Params | str) -> Params:
    if isinstance(stored, dict):
        return stored
    parts = re.split(r"(?:^|, )(\w+)=(?![^(]*\))", stored)[1:]  # not inside an object's brackets
    return dict(zip(parts[::2], map(_literal, parts[1::2]), strict=True))


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def difference_from(runs: list[RunDescription], title: str, keys: Keys) -> str | None:
    """How a job differs from the stored run that is most like it."""
    alike = [run for run in runs if run.title == title and run.sources]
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
