"""`foldpar status`."""

import contextlib
import math
import time
from pathlib import Path

from foldpar.checkpoint.file import CheckpointFile
from foldpar.checkpoint.runs import StoredRun, stored_runs
from foldpar.records import FoldRecord
from foldpar.report.document import Document, Grid, figure
from foldpar.wording import counted

_MOST_RUNS = _MOST_CANDIDATES = 10


def status_command(folder: Path) -> None:
    with contextlib.closing(CheckpointFile(folder, create=False)) as file:
        runs = stored_runs(file)
        print(f"{counted(len(runs), 'run')} in {file.path}, the latest first.")
        for run in runs[:_MOST_RUNS]:
            print(f"\n{_describe(run, file)}")


def _describe(run: StoredRun, file: CheckpointFile) -> Document:
    found = [(label, run.results(file, key)) for key, label in run.candidates]
    succeeded = (each for _, records in found for each in records if not each.failure)
    metrics = list(next(succeeded, FoldRecord(0, 0)).scores)

    def mean(records: list[FoldRecord], metric: str) -> float:
        return sum(each.scores.get(metric, math.nan) for each in records) / len(records)

    def rank(item: tuple[str, list[FoldRecord]]) -> tuple[float, ...]:
        score = mean(item[1], metrics[0])
        return math.isnan(score), -len(item[1]), -score

    best = sorted((each for each in found if each[1]), key=rank)[:_MOST_CANDIDATES]
    table = [
        [
            f"{len(records)} of {len(run.folds)}",
            str(sum(bool(each.failure) for each in records)),
            *(figure(mean(records, metric)) for metric in metrics),
            label,
        ]
        for label, records in best
    ]
    header = ["folds", "failed", *(f"mean {metric}" for metric in metrics), "parameters"]
    stored = sum(len(records) for _, records in found)
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started))
    return Document(
        f"{run.title}: {stored:,} of {counted(len(found) * len(run.folds), 'fit')} stored; "
        f"last started {started}",
        Grid(header, table, ">" * (len(header) - 1) + "<") if table else [],
    )
