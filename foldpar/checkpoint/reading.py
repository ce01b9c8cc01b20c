"""Read all that a checkpoint holds, with no data or script at hand, and unpickle nothing."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from foldpar.checkpoint import records, unfinished
from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.folders import FOLDERS
from foldpar.checkpoint.pickles import load_stored
from foldpar.checkpoint.runs import RunDescription, stored_runs
from foldpar.checkpoint.unfinished import Place, UnfinishedFit
from foldpar.records import FoldRecord, Key, ResultFolder


@dataclass
class RunContent:
    description: RunDescription
    records: dict[Key, FoldRecord] = field(default_factory=dict)
    unfinished: dict[Key, tuple[FoldRecord, UnfinishedFit]] = field(default_factory=dict)
    n_inner_stored: int = 0  # fits of the searches inside its folds
    n_inner: int = 0


class _Extras(Mapping[str, Any]):
    """Read and unpickled when they are first used."""

    def __init__(self, folder: Path, place: Place) -> None:
        self._folder, self._place = folder, place

    @cached_property
    def _things(self) -> dict[str, Any]:
        with contextlib.closing(CheckpointFile(self._folder, create=False)) as file:
            names = dict(zip(("context", "candidate", "fold"), self._place, strict=True))
            return dict(load_stored(file.whole(file.read("results", **names)[-1][-1])))

    def __getitem__(self, name: str) -> Any:
        return self._things[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._things)

    def __len__(self) -> int:
        return len(self._things)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._things,)


def read_runs(folder: Path) -> list[RunContent]:
    """The latest last. A nested search is one run."""
    with contextlib.closing(CheckpointFile(folder, create=False)) as file:
        runs = [_content(file, each) for each in reversed(stored_runs(file))]
    parts = defaultdict(list)
    for each in runs:
        if each.description.part_of:
            parts[each.description.part_of[0]].append(each)
    wholes = (each for each in runs if not each.description.part_of)
    return [_joined(each, parts) for each in wholes if each.description.role == "fold"]


def _content(file: CheckpointFile, run: RunDescription) -> RunContent:
    content, folder = RunContent(run), file.path.parent
    indices = {fold: index for index, fold in run.folds.items()}
    for candidate, (key, params) in enumerate(run.candidates):
        for source in run.sources:
            for _, _, fold, text, extras in file.read("results", context=source, candidate=key):
                where = candidate, indices.get(fold, -1)
                record = records.decode(text, folder / FOLDERS, run.name, where, params)
                if record and fold in indices:
                    record.extras = extras and _Extras(folder, (source, key, fold))
                    content.records[where] = record
            for fold, fit in unfinished.read_fits(file, source, key).items():
                if fold in indices:
                    _add_unfinished(
                        content, FoldRecord(candidate, indices[fold], params=params), fit, folder
                    )
    content.unfinished = {k: v for k, v in content.unfinished.items() if k not in content.records}
    return content


def _add_unfinished(
    content: RunContent, record: FoldRecord, fit: UnfinishedFit, folder: Path
) -> None:
    key = record.candidate, record.index
    failed = content.records.get(key)
    if failed and failed.failure and 0 < failed.started + failed.elapsed < fit.started - 1:
        del content.records[key]  # it is being tried again
    record.history, record.worker, record.started = fit.history, fit.worker, fit.started
    record.folder = (
        ResultFolder(str(folder / FOLDERS / fit.root), fit.save) if fit.root and fit.save else None
    )
    content.unfinished[key] = record, fit


def _joined(run: RunContent, parts: dict[bytes, list[RunContent]]) -> RunContent:
    found = parts.get(run.description.name, [])
    if trials := [
        e for e in found if "trial" in e.description.notes and e.description.role == "fold"
    ]:
        return _of_trials(run, sorted(trials, key=lambda each: each.description.notes["trial"]))
    for part in found:
        described = _joined(part, parts).description
        assert described.part_of is not None
        key, is_inner = described.part_of[1], described.role == "inner"
        run.n_inner += part.n_inner + is_inner * len(described.candidates) * len(described.folds)
        run.n_inner_stored += part.n_inner_stored + is_inner * len(part.records)
        for record in () if is_inner else part.records.values():
            params = run.description.candidates[key[0]][1] or record.params
            run.records[key] = replace(record, candidate=key[0], params=params)
    return run


def _of_trials(study: RunContent, trials: list[RunContent]) -> RunContent:
    candidates = [each.description.candidates[0] for each in trials]
    run = RunContent(study.description._replace(candidates=candidates))
    for number, trial in enumerate(trials):
        for (_, index), record in trial.records.items():
            run.records[number, index] = replace(record, candidate=number)
        for (_, index), (record, fit) in trial.unfinished.items():
            run.unfinished[number, index] = replace(record, candidate=number), fit
    return run
