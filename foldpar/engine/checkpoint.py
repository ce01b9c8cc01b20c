"""Store finished fits, and find them again only if nothing that they depend on has changed."""

from __future__ import annotations

import contextlib
import hashlib
import json
import operator
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy
import sklearn

from foldpar import wording
from foldpar.engine.checkpoint_file import CheckpointFile
from foldpar.engine.job import Job
from foldpar.generators import generators_mark
from foldpar.records import Failure, FoldRecord, FoldWarning
from foldpar.transport.fingerprint import fingerprint
from foldpar.transport.pickling import dump_result
from foldpar.transport.stored import load_stored

_STORED_FIELDS = ("test", "train", "fit_time", "score_time", "started", "elapsed", "worker")
_stored_failure = operator.attrgetter("message", "traceback", "stage", "spared")
_PASSING_ERRORS = (MemoryError, OSError, ImportError)  # they say more of the machine than the fit
_COSMETIC_SETTINGS = ("display", "print_changed_only")
_PRECIOUS_SECONDS = 0.25
_REPEATED_SPLITS = (
    "So that it can resume, this call has the same random splits as an earlier one with this "
    "checkpoint. For other splits, give each call's splitter a random_state of its own."
)

_drawn_here: set[tuple[Path, bytes]] = set()  # by this process


class _Keys(NamedTuple):
    context: bytes
    candidates: list[bytes]
    folds: dict[int, bytes]


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self._file = CheckpointFile(folder)
        self._keys: dict[Job, _Keys] = {}
        self._cache: dict[Any, Any] = {}
        self._was_just_seeded = _is_freshly_seeded(np.random.get_state(legacy=False))

    @contextlib.contextmanager
    def replaying(self, subject: Any, what: str) -> Iterator[None]:
        """Let NumPy's global generator give what it gave when `subject` was first drawn.

        A generator that was seeded just before the call is the user's choice, and stands.
        """
        name, own = fingerprint((subject, what)), np.random.get_state(legacy=False)
        current = json.dumps(own, default=np.ndarray.tolist)
        stored = [] if self._was_just_seeded else self._file.read("draws", name=name)
        is_repeat = (self._file.path, name) in _drawn_here
        _drawn_here.add((self._file.path, name))
        if not stored or stored[0][1] == current:
            self._file.write("draws", name, current)
            yield
            return
        np.random.set_state(json.loads(stored[0][1]))
        before = generators_mark()
        try:
            yield
            if is_repeat and what == "splits" and generators_mark() != before:
                warnings.warn(_REPEATED_SPLITS, stacklevel=1)
        finally:
            np.random.set_state(own)

    def load(self, job: Job, candidates: Sequence[int], splits: Sequence[int]) -> list[FoldRecord]:
        keys = self._keys_of(job)
        wanted = {keys.folds[split]: split for split in splits}
        records = []
        for candidate in candidates:
            rows = self._file.read(
                "results", context=keys.context, candidate=keys.candidates[candidate]
            )
            for _, _, fold, text, extras in rows:
                if fold in wanted:
                    record = decode(text, candidate, wanted[fold])
                    with contextlib.suppress(AttributeError, ImportError):  # its class is gone
                        record.extras = extras and load_stored(self._file.whole(extras))
                        records.append(record)
        self._file.start_writing()
        return [record for record in records if not (job.raises and record.failure)]

    def store(self, job: Job, record: FoldRecord) -> None:
        failure = record.failure
        if failure and (failure.kind != "error" or isinstance(failure.exception, _PASSING_ERRORS)):
            return
        try:
            pickled = record.extras and dump_result(record.extras)
        except Exception:
            return  # it was made in the caller, and will be again
        extras = pickled and self._file.fitting(pickled)
        keys = self._keys[job]
        candidate, fold = keys.candidates[record.candidate], keys.folds[record.index]
        self._file.write("results", keys.context, candidate, fold, _encode(record), extras)
        if record.worker == "caller" and record.elapsed > _PRECIOUS_SECONDS:
            self._file.flush()  # the next fit may hold the GIL, and starve the writer

    def close(self) -> None:
        self._file.close()

    def _keys_of(self, job: Job) -> _Keys:
        if job not in self._keys:
            settings = {
                k: v for k, v in sklearn.get_config().items() if k not in _COSMETIC_SETTINGS
            }
            versions = sys.version_info[:2], np.__version__, scipy.__version__, sklearn.__version__
            context = job.recipe.identity(), job.data.digest, job.seed, job.time_ordered
            keys = self._keys[job] = _Keys(
                self._digest((context, settings, versions)),
                [self._digest(job.recipe.candidate_identity(each)) for each in job.candidates],
                {
                    index: hashlib.sha256(b"%d " % index + split.digest()).digest()[:16]
                    for index, split in job.splits.items()
                },
            )
            if job.role != "refit":
                self._describe(job, keys)
        return self._keys[job]

    def _digest(self, obj: Any) -> bytes:
        return fingerprint(obj, cache=self._cache)[:16]

    def _describe(self, job: Job, keys: _Keys) -> None:
        """For `foldpar status`."""
        labels = map(wording.settings, job.candidates)
        description = {
            "title": job.title,
            "started": time.time(),
            "candidates": [
                [k.hex(), label] for k, label in zip(keys.candidates, labels, strict=True)
            ],
            "folds": [fold.hex() for fold in keys.folds.values()],
        }
        name = self._digest((keys.context, keys.candidates, list(keys.folds.values())))
        self._file.write("runs", name, keys.context, json.dumps(description))


def _is_freshly_seeded(state: dict[str, Any]) -> bool:
    """Seeding the Mersenne Twister fills it by a fixed recurrence, which the first draw undoes."""
    if state["bit_generator"] != "MT19937":
        return False
    first, second = map(int, state["state"]["key"][:2])
    return second == (1812433253 * (first ^ first >> 30) + 1) % 2**32


def _encode(record: FoldRecord) -> str:
    fields = {name: getattr(record, name) for name in _STORED_FIELDS}
    failure = record.failure and _stored_failure(record.failure)
    return json.dumps(fields | {"warnings": record.warnings, "failure": failure}, default=float)


def decode(text: str, candidate: int, index: int) -> FoldRecord:
    fields = json.loads(text)
    record = FoldRecord(candidate, index, reused=True, **{n: fields[n] for n in _STORED_FIELDS})
    record.warnings = tuple(
        FoldWarning(message, tuple(categories), *place)
        for message, categories, *place in fields["warnings"]
    )
    record.failure = fields["failure"] and Failure(index, "error", *fields["failure"])
    return record
