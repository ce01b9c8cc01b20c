"""Store finished fits, and find them again only if nothing that they depend on has changed."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from foldpar import wording
from foldpar.checkpoint import format_1, records
from foldpar.checkpoint.attempts import AskWorkers, Attempt, EarlierAttempts, results_key
from foldpar.checkpoint.draws import StoredDraws
from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.keys import KeyMaker, Keys
from foldpar.checkpoint.pickles import load_stored
from foldpar.checkpoint.runs import difference_from, stored_runs, write_run
from foldpar.inputs.watching import Accesses
from foldpar.records import FoldRecord
from foldpar.tasks.job import Data, Job
from foldpar.transport.pickling import dump_result

_log = logging.getLogger("foldpar")
_PRECIOUS_SECONDS = 0.25

_said: set[tuple[Path, str]] = set()  # a loop of calls is told once

Source = tuple[bytes, bytes]  # the keys of a context and a candidate


class Checkpoint:
    """For one call. Call `begin` before anything else."""

    def __init__(self, folder: Path, version: str | None, say: Callable[[str], None]) -> None:
        self._file, self._maker, self._say = CheckpointFile(folder), KeyMaker(version), say
        self._is_vouched = version is not None
        self._attempt = Attempt(self._file)
        self._keys: dict[Job, Keys] = {}
        self._sources: dict[Job, list[list[Source]]] = {}  # for each candidate, the latest first
        self._has_explained = False

    def begin(self, title: str, data: Data, arguments: dict[str, Any], ask: AskWorkers) -> None:
        subject = title, self._maker.of_data(data).digest
        call = self._maker.digest((subject, self._maker.of_call(arguments)))
        self.draws = StoredDraws(self._file, subject, call)
        self._earlier = EarlierAttempts(self._file, self._is_vouched, ask)
        self._runs = stored_runs(self._file)

    def must_watch(self, job: Job) -> bool:
        """Whether to note what its fits read."""
        return not self._keys[job].is_complete

    def load(self, job: Job, candidates: Sequence[int], splits: Sequence[int]) -> list[FoldRecord]:
        """Those that succeeded. A failure may have been the machine's, so it is tried again."""
        is_new = job not in self._keys
        changes = self._open(job) if is_new else {}
        wanted = {self._keys[job].folds[split]: split for split in splits}
        found = [record for each in candidates for record in self._load(job, each, wanted)]
        self._file.start_writing()
        self.draws.was_random |= self.draws.has_drawn_seed and any(e.was_random for e in found)
        if is_new and job.role != "refit":
            served = {record.candidate for record in found}
            unserved = (why for candidate, why in changes.items() if candidate not in served)
            self._explain(job, next(unserved, None), has_reused=bool(found))
        return found

    def _open(self, job: Job) -> dict[int, str]:
        """Find where a job's results may be. Returns what has changed, by candidate."""
        keys = self._keys[job] = self._maker.of_job(job)
        sources = self._sources[job] = [[] for _ in keys.candidates]
        changes: dict[int, str] = {}
        for attempt, then in self._earlier.of(keys.context).items():
            stored_under, verdicts = results_key(keys.context, attempt), dict[int, list[str]]()
            for candidate, (key, now) in enumerate(
                zip(keys.candidates, keys.dependencies, strict=True)
            ):
                if self._file.has("results", context=stored_under, candidate=key):
                    if id(now) not in verdicts:
                        verdicts[id(now)] = self._earlier.changes_in_code(then, now)
                    why = wording.listed(verdicts[id(now)])
                    if why := why or self._earlier.change_in_inputs(attempt) or "":
                        changes.setdefault(candidate, why)
                    else:
                        sources[candidate].append((stored_under, key))
        if keys.is_complete:
            for own, key in zip(sources, keys.candidates, strict=True):
                own.append((keys.context, key))
            self._add_format_1(job)
        else:
            self._attempt.expect(keys)
        self._describe(job, keys)
        return changes

    def _add_format_1(self, job: Job) -> None:
        if old_runs := [run for run in self._runs if run.aspects is None]:
            context, keys = format_1.keys_of(job, self._maker, old_runs)
            for own, key in zip(self._sources[job], keys, strict=True):
                own += [(context, key)] if key else []

    def _load(self, job: Job, candidate: int, wanted: dict[bytes, int]) -> Iterator[FoldRecord]:
        left, context = dict(wanted), self._keys[job].context
        for stored_under, key in self._sources[job][candidate]:
            rows = self._file.read("results", context=stored_under, candidate=key) if left else []
            for _, _, fold, text, extras in rows:
                if fold not in left or records.decode(text).failure:
                    continue
                try:
                    things = extras and load_stored(self._file.whole(extras))
                except (AttributeError, ImportError) as error:
                    _log.info("A stored result is not reused, since its class is gone: %s", error)
                    continue
                if not stored_under.startswith(context):  # it moves to the present format
                    own = self._keys[job].candidates[candidate]
                    self._file.write("results", context, own, fold, text, extras)
                yield records.decode(
                    text, candidate, left.pop(fold), job.candidates[candidate], things
                )

    def _explain(self, job: Job, change: str | None, *, has_reused: bool) -> None:
        if not change and not has_reused and not self.draws.repetition:
            change = difference_from(self._runs, job.title, self._keys[job])
        if change and not self._has_explained:
            self._has_explained, text = True, f"Stored results are not reused: {change}."
            (_log.info if (self._file.path, text) in _said else self._say)(text)
            _said.add((self._file.path, text))

    def _stored_under(self, keys: Keys) -> bytes:
        return keys.context if keys.is_complete else results_key(keys.context, self._attempt.name)

    def _describe(self, job: Job, keys: Keys) -> None:
        if job.role != "refit":
            earlier = {key for some in self._sources[job] for key, _ in some}
            sources = sorted({*earlier, self._stored_under(keys)})
            name = self._maker.digest((keys.aspects, keys.all_dependencies))
            labels = list(map(wording.settings, job.candidates))
            write_run(self._file, name, job.title, labels, keys, sources)

    def hear(self, accesses: Accesses | None, *, was_random: bool) -> None:
        """Of every fit, also one that is to be done again: what it read may be in a cache now."""
        if accesses:
            self._attempt.note([*accesses.read, *accesses.written])
        self.draws.was_random |= was_random and self.draws.has_drawn_seed

    def store(self, job: Job, record: FoldRecord) -> None:
        if record.failure and record.failure.kind != "error":
            return
        try:
            pickled = None if record.failure else record.extras and dump_result(record.extras)
        except Exception as error:  # it was made in the caller, and will be again
            _log.info("Fold %d is not stored: it cannot be pickled (%s).", record.index, error)
            return
        keys = self._keys[job]
        if not keys.is_complete:
            self._attempt.write_grounds(keys, record)
        place = (
            self._stored_under(keys),
            keys.candidates[record.candidate],
            keys.folds[record.index],
        )
        extras = pickled and self._file.fitting(pickled)
        self._file.write("results", *place, records.encode(record), extras)
        if record.worker == "caller" and record.elapsed > _PRECIOUS_SECONDS:
            self._file.flush()  # the next fit may hold the GIL, and starve the writer

    def close(self) -> None:
        self._file.close()
