"""A fold's record as it is stored: JSON, so that reading a score involves no pickle."""

from __future__ import annotations

import json
import operator
from pathlib import Path
from typing import Any

from foldpar.records import Failure, FoldRecord, FoldWarning, Key, ResultFolder

_FIELDS = ("test", "train", "fit_time", "score_time", "started", "elapsed", "worker")
_parts_of_failure = operator.attrgetter("message", "traceback", "stage", "spared")


def encode(record: FoldRecord, run: bytes) -> str:
    """A fit is pruned only beside the other candidates of its `run`."""
    fields = {name: getattr(record, name) for name in (*_FIELDS, "warnings", "was_random")}
    fields["failure"] = record.failure and _parts_of_failure(record.failure)
    rare = {
        "history": record.history,
        "folder": record.dir and record.dir.parts[-2:],
        "pruned_in": record.pruned and run.hex(),
        "kind": record.failure and record.failure.kind,
    }
    return json.dumps(fields | {k: v for k, v in rare.items() if v}, default=float)


def decode(text: str, folders: Path, run: bytes, key: Key, params: Any) -> FoldRecord | None:
    """Without its extras. None if it was pruned in another run."""
    fields = json.loads(text)
    if fields.get("pruned_in", run.hex()) != run.hex():
        return None
    root, name = fields.get("folder", (None, ""))
    kind, failure = fields.get("kind", "error"), fields["failure"]
    return FoldRecord(
        *key,
        **{name: fields[name] for name in _FIELDS},
        failure=failure and Failure(key[1], kind, *failure),
        warnings=tuple(
            FoldWarning(said, tuple(kinds), *place) for said, kinds, *place in fields["warnings"]
        ),
        params=params,
        reused=True,
        was_random=fields.get("was_random", True),  # format 1 did not know
        history=fields.get("history", []),
        folder=root and ResultFolder(str(folders / root), name),
        pruned="pruned_in" in fields,
    )
