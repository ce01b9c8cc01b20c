"""The caller's side of fits that report and save: their attempts, histories and folders."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from foldpar.checkpoint.folders import SavedFolders
from foldpar.checkpoint.store import Checkpoint
from foldpar.checkpoint.unfinished import UnfinishedFit
from foldpar.engine.plans import News
from foldpar.engine.progress import Progress, RunningFold
from foldpar.records import FoldRecord, Key, ResultFolder
from foldpar.scratch import TemporaryFolder
from foldpar.tasks.job import Job
from foldpar.tasks.line import Fetch, FilePart, Item, Report, Resumption, Save


@dataclass
class _Fit:
    state: UnfinishedFit = field(default_factory=UnfinishedFit)
    has_begun: bool = False  # this attempt
    has_advanced: bool = False  # it has saved something new
    n_inherited: int = 0  # steps
    n_written: int = 0
    n_steps: int | None = None
    final: str | None = None
    folders: SavedFolders | None = None
    temporary: TemporaryFolder | None = None


class RunningFits:
    def __init__(self, checkpoint: Checkpoint | None, progress: Progress) -> None:
        self._checkpoint, self._progress = checkpoint, progress
        self._fits: dict[tuple[Job, Key], _Fit] = {}

    def adopt(self, job: Job, found: dict[Key, UnfinishedFit]) -> None:
        """What earlier calls left unfinished."""
        for key, state in found.items():
            state.attempt += 1
            self._fits.setdefault((job, key), _Fit(state))

    def resumptions(self, job: Job, keys: Iterable[Key]) -> dict[Key, Resumption]:
        """For fits that are about to start. They go back to their last save."""
        found = {}
        for key in keys:
            if fit := self._fits.get((job, key)):
                state = fit.state
                state.history, fit.n_inherited = state.history[: state.n_saved], state.n_saved
                fit.has_begun, fit.has_advanced, fit.final = False, False, None
                found[key] = Resumption(state.attempt, state.history[:], state.files)
        return found

    def begin(self, job: Job, key: Key, worker: str) -> _Fit:
        fit = self._fits.get((job, key)) or self._fits.setdefault((job, key), _Fit())
        if not fit.has_begun:
            fit.has_begun, fit.n_written = True, len(fit.state.history)
            fit.state.worker, fit.state.started = worker, time.time()
            if self._checkpoint:
                self._checkpoint.begin_fit(job, key, fit.state)
        return fit

    def interrupt(self, job: Job, key: Key) -> bool:
        """Its process is gone. Returns whether this attempt had saved any progress."""
        fit = self._fits.setdefault((job, key), _Fit())
        fit.state.attempt += 1
        self._progress.show((job, key), None)
        return fit.has_advanced

    def hear(self, job: Job, items: list[Item], worker: str) -> Any:
        """Of one fit. Returns the answer, if the last item is a question."""
        key = items[0].fit
        answer: object = None
        fit = self.begin(job, key, worker)
        reports = [each for each in items if isinstance(each, Report)]
        for item in items:
            if isinstance(item, Report):
                fit.state.history += [item.numbers] * (item.step > len(fit.state.history))
            elif isinstance(item, FilePart):
                self._folders_of(fit).receive(item.digest, item.offset, item.data)
            elif isinstance(item, Fetch):
                answer = [self._folders_of(fit).read(fit.state.save or "", *p) for p in item.parts]
            else:
                answer = self._save(job, fit, item)
        if reports:
            self._write_reports(job, key, fit)
            self._show(job, key, fit, reports[-1])
        return answer

    def news(self, job: Job, key: Key) -> News:
        fit = self._fits[job, key]
        return News(key, fit.state.history, fit.n_steps, None)

    def _write_reports(self, job: Job, key: Key, fit: _Fit) -> None:
        if self._checkpoint and fit.n_written < len(fit.state.history):
            self._checkpoint.write_reports(job, key, fit.state.history, fit.n_written)
            fit.n_written = len(fit.state.history)

    def _show(self, job: Job, key: Key, fit: _Fit, latest: Report) -> None:
        step, fit.n_steps = len(fit.state.history), latest.n_steps
        pace = latest.seconds / max(step - fit.n_inherited, 1)
        facts = step, fit.n_steps, latest.numbers, pace, time.monotonic()
        self._progress.show((job, key), RunningFold(key[1], job.candidates[key[0]], *facts))

    def _folders_of(self, fit: _Fit) -> SavedFolders:
        if fit.folders is None and self._checkpoint:
            fit.folders = self._checkpoint.folders_of(fit.state)
        elif fit.folders is None:
            fit.temporary = TemporaryFolder()
            fit.folders = SavedFolders(fit.temporary.path, is_durable=False)
        return fit.folders

    def _save(self, job: Job, fit: _Fit, save: Save) -> list[str]:
        state, name = fit.state, None
        if self._checkpoint:
            self._checkpoint.hear(save.accesses, was_random=False)
        if save.files or save.is_final:
            sources = self._folders_of(fit).sources(save.files, state.save, state.files)
            if lacking := [digest for digest, path in sources.items() if path is None]:
                return lacking
            name = self._folders_of(fit).assemble(save.files, sources, is_final=save.is_final)
        if save.is_final:
            fit.final = name
            return []
        contents = ({k: e.content for k, e in each.items()} for each in (state.files, save.files))
        fit.has_advanced |= len(state.history) > state.n_saved or next(contents) != next(contents)
        state.save, state.files, state.n_saved = name, save.files, len(state.history)
        self._write_reports(job, save.fit, fit)
        if self._checkpoint:
            self._checkpoint.save_fit(job, save.fit, state)
        if fit.folders:
            fit.folders.tidy(name)
        return []

    def complete(self, job: Job, record: FoldRecord) -> None:
        """Give a record its history and folder, and store it."""
        key = record.candidate, record.index
        fit = self._fits.pop((job, key), None)
        if fit:
            self._progress.show((job, key), None)
            record.history = fit.state.history
            if name := fit.final or fit.state.save:
                root = fit.temporary or str(self._folders_of(fit).root)
                record.folder = ResultFolder(root, name)
        if self._checkpoint:
            self._checkpoint.store(job, record, had_begun=fit is not None)
        if fit and fit.folders:
            may_resume = self._checkpoint and (record.failure or record.pruned)
            fit.folders.tidy(fit.state.save if may_resume or not fit.final else None)

    def abandon(self, job: Job, keys: Iterable[Key]) -> None:
        for key in keys:
            self._progress.show((job, key), None)

    def close(self) -> None:
        """Remove the saves that were cut off."""
        for fit in self._fits.values():
            if fit.folders:
                fit.folders.drop_incoming()
        self._fits.clear()
