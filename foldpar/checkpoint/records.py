"""A fold's record as it is stored: JSON, so that reading a score involves no pickle."""

from __future__ import annotations

import json
import operator
from typing import Any

from foldpar.records import Failure, FoldRecord, FoldWarning

_FIELDS = ("test", "train", "fit_time", "score_time", "started", "elapsed", "worker")
_parts_of_failure = operator.attrgetter("message", "traceback", "stage", "spared")


def encode(record: FoldRecord) -> str:
    fields = {name: getattr(record, name) for name in (*_FIELDS, "warnings", "was_random")}
    failure = record.failure and _parts_of_failure(record.failure)
    return json.dumps(fields | {"failure": failure}, default=float)


def decode(
    text: str, candidate: int = 0, index: int = 0, params: Any = None, extras: Any = None
) -> FoldRecord:
    fields = json.loads(text)
    return FoldRecord(
        candidate,
        index,
        **{name: fields[name] for name in _FIELDS},
        failure=fields["failure"] and Failure(index, "error", *fields["failure"]),
        extras=extras,
        warnings=tuple(
            FoldWarning(said, tuple(kinds), *place) for said, kinds, *place in fields["warnings"]
        ),
        params=params,
        reused=True,
        was_random=fields.get("was_random", True),  # format 1 did not know
    )
