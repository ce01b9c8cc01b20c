"""`foldpar status`."""

import contextlib
import json
import math
import time
from pathlib import Path
from typing import Any

from foldpar.engine.checkpoint_file import CheckpointFile
from foldpar.records import by_metric
from foldpar.report.document import Document, Grid, figure
from foldpar.wording import counted

_MOST_RUNS = _MOST_CANDIDATES = 10


def status_command(folder: Path) -> None:
    with contextlib.closing(CheckpointFile(folder, create=False)) as file:
        runs = [json.loads(text) | {"context": context} for _, context, text in file.read("runs")]
        runs.sort(key=lambda run: -run["started"])
        print(f"{counted(len(runs), 'run')} in {file.path}, the latest first.")
        for run in runs[:_MOST_RUNS]:
            print(f"\n{_describe(run, file)}")


def _describe(run: dict[str, Any], file: CheckpointFile) -> Document:
    folds = set(map(bytes.fromhex, run["folds"]))
    found = []
    for key, label in run["candidates"]:
        rows = file.read("results", context=run["context"], candidate=bytes.fromhex(key))
        found.append((label, [json.loads(text) for _, _, fold, text, _ in rows if fold in folds]))
    succeeded = (each for _, records in found for each in records if not each["failure"])
    metrics = list(by_metric(next(succeeded, {"test": math.nan})["test"]))

    def mean(records: list[Any], metric: str) -> float:
        scores = [by_metric(each["test"]).get(metric, math.nan) for each in records]
        return sum(scores) / len(scores)

    def rank(item: tuple[str, list[Any]]) -> tuple[float, ...]:
        score = mean(item[1], metrics[0])
        return math.isnan(score), -len(item[1]), -score

    table = [
        [
            f"{len(records)} of {len(folds)}",
            str(sum(bool(each["failure"]) for each in records)),
            *(figure(mean(records, metric)) for metric in metrics),
            label,
        ]
        for label, records in sorted((each for each in found if each[1]), key=rank)[
            :_MOST_CANDIDATES
        ]
    ]
    header = ["folds", "failed", *(f"mean {metric}" for metric in metrics), "parameters"]
    stored = sum(len(records) for _, records in found)
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["started"]))
    return Document(
        f"{run['title']}: {stored:,} of {counted(len(found) * len(folds), 'fit')} stored; "
        f"last started {started}",
        Grid(header, table, ">" * (len(header) - 1) + "<") if table else [],
    )
