"""Store finished fits, and find them again only if nothing that they depend on has changed."""

from __future__ import annotations

import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldpar import wording
from foldpar.checkpoint import format_1, records, unfinished
from foldpar.checkpoint.calls import AskWorkers, EarlierCalls, ThisCall, results_key
from foldpar.checkpoint.draws import StoredDraws
from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.folders import FOLDERS, SavedFolders, is_whole
from foldpar.checkpoint.keys import KeyMaker, Keys
from foldpar.checkpoint.pickles import load_stored
from foldpar.checkpoint.runs import difference_from, stored_runs, write_run
from foldpar.checkpoint.unfinished import Place, UnfinishedFit
from foldpar.inputs.watching import Accesses
from foldpar.records import FoldRecord, History, Key
from foldpar.tasks.job import Data, Job
from foldpar.tasks.leaving import without_unpicklable
from foldpar.tasks.recipe import Outcome
from foldpar.transport.pickling import dump_result

_log = logging.getLogger("foldpar")
_PRECIOUS_SECONDS = 0.25
_TELLING_NOTES = ("metric", "sign", "prune", "revived", "search", "trial")  # of a run's name

_said: set[tuple[Path, str]] = set()  # a loop of calls is told once

Source = tuple[bytes, bytes]  # the keys of a context and a candidate


class Checkpoint:
    """For one call. Call `begin` before anything else."""

    def __init__(self, folder: Path, version: str | None, say: Callable[[str], None]) -> None:
        self._file, self._maker, self._say = CheckpointFile(folder), KeyMaker(version), say
        self._is_vouched = version is not None
        self._call = ThisCall(self._file)
        self._keys: dict[Job, Keys] = {}
        self._sources: dict[Job, list[list[Source]]] = {}  # for each candidate, the latest first
        self._run_names: dict[Job, bytes] = {}
        self._inherited: dict[tuple[Job, Key], list[Place]] = {}  # rows of earlier calls
        self._resumed_calls: set[bytes] = set()
        self._folders = self._file.path.parent / FOLDERS
        self._has_explained = False

    def begin(self, title: str, data: Data, arguments: dict[str, Any], ask: AskWorkers) -> None:
        subject = title, self._maker.of_data(data).digest
        call = self._maker.digest((subject, self._maker.of_call(arguments)))
        self.draws = StoredDraws(self._file, subject, call)
        self._earlier = EarlierCalls(self._file, self._is_vouched, ask)
        self._runs = stored_runs(self._file)

    def name_of(self, identity: object) -> str:
        return self.draws.name_of(self._maker.of_call({"": identity})).hex()[:32]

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
        tables = ("results", "unfinished") if job.recipe.talks else ("results",)
        for call, then in self._earlier.of(keys.context).items():
            stored_under, verdicts = results_key(keys.context, call), dict[int, list[str]]()
            for candidate, (key, now) in enumerate(
                zip(keys.candidates, keys.dependencies, strict=True)
            ):
                if any(self._file.has(e, context=stored_under, candidate=key) for e in tables):
                    if id(now) not in verdicts:
                        verdicts[id(now)] = self._earlier.changes_in_code(then, now)
                    why = wording.listed(verdicts[id(now)])
                    if why := why or self._earlier.change_in_inputs(call) or "":
                        changes.setdefault(candidate, why)
                    else:
                        sources[candidate].append((stored_under, key))
        if keys.is_complete:
            for own, key in zip(sources, keys.candidates, strict=True):
                own.append((keys.context, key))
            self._add_format_1(job)
        else:
            self._call.expect(keys)
        earlier = {key for some in sources for key, _ in some}
        self._describe(job, keys, sorted({*earlier, self._stored_under(keys)}))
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
                if fold not in left or not (
                    record := self._sound(job, (candidate, left[fold]), text)
                ):
                    continue
                try:
                    record.extras = extras and load_stored(self._file.whole(extras))
                except (AttributeError, ImportError) as error:
                    _log.info("A stored result is not reused, since its class is gone: %s", error)
                    continue
                if not stored_under.startswith(context):  # it moves to the present format
                    own = self._keys[job].candidates[candidate]
                    self._file.write("results", context, own, fold, text, extras)
                del left[fold]
                yield record

    def _sound(self, job: Job, key: Key, text: str) -> FoldRecord | None:
        params = job.candidates[key[0]]
        record = records.decode(text, self._folders, self._run_names[job], key, params)
        if record and record.dir and not record.pruned and not record.dir.is_dir():
            self._say(f"Fold {key[1]} is not reused: its folder {record.dir} is gone.")
            return None
        return record if record and not record.failure else None

    def resume(
        self, job: Job, candidates: Sequence[int], splits: Sequence[int], taken: set[Key]
    ) -> dict[Key, UnfinishedFit]:
        """The latest state of those fits that earlier calls began, and that are not `taken`."""
        found: dict[Key, UnfinishedFit] = {}
        wanted = {self._keys[job].folds[split]: split for split in splits}
        for candidate in candidates:
            for source in self._sources[job][candidate]:
                for fold, fit in unfinished.read_fits(self._file, *source).items():
                    if fold in wanted and (key := (candidate, wanted[fold])) not in taken:
                        self._inherited.setdefault((job, key), []).append((*source, fold))
                        if found.setdefault(key, fit) is fit:
                            self._take_over(job, fit, source[0], key[1])
        return found

    def _take_over(self, job: Job, fit: UnfinishedFit, stored_under: bytes, split: int) -> None:
        if fit.save and not is_whole(self.folders_of(fit).root / fit.save, fit.files):
            self._say(f"Fold {split} starts again: files of its last save are gone.")
            fit.save, fit.files, fit.n_saved = None, {}, 0
        call = stored_under.removeprefix(self._keys[job].context)
        if (fit.save or fit.n_saved) and call not in self._resumed_calls:
            self._resumed_calls.add(call)
            self._call.note(self._earlier.accesses_of(call))  # its result will rest on them too
            self.hear(None, was_random=True)

    def folders_of(self, fit: UnfinishedFit) -> SavedFolders:
        fit.root = fit.root or uuid.uuid4().hex[:16]
        return SavedFolders(self._folders / fit.root, is_durable=True)

    def begin_fit(self, job: Job, key: Key, fit: UnfinishedFit) -> None:
        keys, place = self._keys[job], self._place(job, key)
        if fit.save or fit.n_saved:
            self._write_grounds(keys, fit.started)
        self._call.write_code(keys)
        unfinished.forget_reports(self._file, place)
        unfinished.write_reports(self._file, place, fit.history, 0)
        unfinished.write_state(self._file, place, fit)
        for earlier in set(self._inherited.pop((job, key), ())) - {place}:
            unfinished.forget(self._file, earlier)

    def write_reports(self, job: Job, key: Key, history: History, start: int) -> None:
        unfinished.write_reports(self._file, self._place(job, key), history, start)

    def save_fit(self, job: Job, key: Key, fit: UnfinishedFit) -> None:
        self._write_grounds(self._keys[job], fit.started)
        unfinished.write_state(self._file, self._place(job, key), fit)
        self._file.flush()

    def _write_grounds(self, keys: Keys, started: float) -> None:
        if not keys.is_complete:
            self._call.write_grounds(keys, started)

    def _place(self, job: Job, key: Key) -> Place:
        keys = self._keys[job]
        return self._stored_under(keys), keys.candidates[key[0]], keys.folds[key[1]]

    def _explain(self, job: Job, change: str | None, *, has_reused: bool) -> None:
        if not change and not has_reused and not self.draws.repetition and "trial" not in job.notes:
            change = difference_from(self._runs, job.title, self._keys[job])
        if change and not self._has_explained:
            self._has_explained, text = True, f"Stored results are not reused: {change}."
            (_log.info if (self._file.path, text) in _said else self._say)(text)
            _said.add((self._file.path, text))

    def _stored_under(self, keys: Keys) -> bytes:
        return keys.context if keys.is_complete else results_key(keys.context, self._call.name)

    def _describe(self, job: Job, keys: Keys, sources: list[bytes]) -> bytes:
        """Returns the name of its run. The outer job of a nested search has one, but no results."""
        whole = None
        if job.part_of:
            outer = job.part_of[0]
            whole = self._run_names.get(outer) or self._describe(
                outer, self._maker.of_job(outer), []
            )
        traits = [job.notes.get(each) for each in _TELLING_NOTES]
        name = self._maker.digest((keys.aspects, keys.all_dependencies, traits, whole))
        self._run_names[job] = name
        if job.role != "refit" and "revived" not in job.notes:
            write_run(self._file, name, job, keys, sources, whole)
        return name

    def hear(self, accesses: Accesses | None, *, was_random: bool) -> None:
        """Of every fit, also one that is to be done again: what it read may be in a cache now."""
        if accesses:
            self._call.note([*accesses.read, *accesses.written])
        self.draws.was_random |= was_random and self.draws.has_drawn_seed

    def store(self, job: Job, record: FoldRecord, *, had_begun: bool = False) -> None:
        is_complete = not record.failure and not record.pruned
        extras = record.extras if is_complete or job.recipe.talks else None
        try:
            pickled = extras and dump_result(extras)
        except Exception as error:  # it was made in the caller, and will be again
            self._say(f"Fold {record.index} will not be reused, as it cannot be pickled: {error}.")
            outcome = Outcome(record.candidate, record.index, record.test, extras=extras)
            if job.recipe.talks and (rest := without_unpicklable(outcome)) and rest.failure:
                lesser = replace(record, extras=rest.extras, failure=record.failure or rest.failure)
                self.store(job, lesser)
            return
        place = self._place(job, (record.candidate, record.index))
        self._write_grounds(self._keys[job], record.started or time.time())
        text = records.encode(record, self._run_names[job])
        self._file.write("results", *place, text, pickled and self._file.fitting(pickled))
        if had_begun and is_complete:
            unfinished.forget(self._file, place)
        is_precious = record.worker == "caller" and record.elapsed > _PRECIOUS_SECONDS
        # The next fit may hold the GIL, and starve the writer; and a last save is about to go.
        if is_precious or record.folder:
            self._file.flush()

    def close(self) -> None:
        self._file.close()
