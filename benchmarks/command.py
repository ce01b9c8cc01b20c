"""The `foldpar` command, beside the same job in Python with foldpar and with scikit-learn."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import foldpar
from common import main, show, target
from foldpar.bench.sides import dask_client

FOLDPAR = [sys.executable, "-m", "foldpar"]
SAME_JOB = """
import sys, foldpar, pandas as pd
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
X = pd.read_csv(sys.argv[1])
model, y = GaussianNB(), X.pop("y")
if "kind" in X:
    from skrub import tabular_pipeline
    model = tabular_pipeline(model)
print(foldpar.cross_validate(model, X, y, cv=StratifiedKFold(shuffle=True, random_state=0)).mean)
"""
WITH_SKLEARN = """
import sys, pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
X, folds = pd.read_csv(sys.argv[1]), StratifiedKFold(shuffle=True, random_state=0)
model, y = RandomForestClassifier(10, random_state=0), X.pop("y")
print(cross_val_score(model, X, y, cv=folds, n_jobs=int(sys.argv[2])).mean())
"""


def run(command, times):
    """Median seconds, the largest process's peak MB, and the output."""
    seconds = []
    for _ in range(times):
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), usage.ru_maxrss / 1e3, output


def write(path, n_rows, has_text):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(n_rows, 10)).round(4)).add_prefix("x")
    table["y"] = np.where(table["x0"] + generator.normal(size=n_rows) > 0, "yes", "no")
    if has_text:
        table["kind"] = generator.choice(["red", "green", "blue"], n_rows)
    table.to_csv(path, index=False)


def overhead():
    target("seconds to answer --help", run([*FOLDPAR, "--help"], 9)[0], at_most=0.3)
    found, rows = {}, []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        for n_rows, has_text in [(1000, False), (1000, True), (10**5, True), (10**6, True)]:
            write(path, n_rows, has_text)
            times = 5 if n_rows < 10**6 else 1
            options = ["--target", "y", "--model", "sklearn.naive_bayes.GaussianNB", "--json"]
            ours = found[n_rows] = run([*FOLDPAR, "run", path, *options], times)
            theirs = run([sys.executable, "-c", SAME_JOB, path], times)
            assert abs(json.loads(ours[2])["metrics"]["score"]["mean"] - float(theirs[2])) < 1e-9
            name = f"{n_rows:,} rows{', with text' * has_text}"
            rows.append([name, f"{theirs[0]:.2f}", f"{ours[0]:.2f}", f"{ours[1]:.0f}"])
            target(f"seconds added, {name}", ours[0] - theirs[0], at_most=0.5)
    show("The command", ["", "Python s", "command s", "command MB"], rows)
    for index, what in enumerate(("time", "memory")):
        target(
            f"{what} for ten times the rows", found[10**6][index] / found[10**5][index], at_most=10
        )


def against_sklearn():
    """Whole processes, so every side is cold but for the cluster."""
    model = ["--model", "sklearn.ensemble.RandomForestClassifier", "--param", "n_estimators=10"]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        command = [*FOLDPAR, "run", path, "--target", "y", *model, "--json"]
        for n_rows in (150, 3000, 30_000):
            write(path, n_rows, has_text=False)
            peer = min(run([sys.executable, "-c", WITH_SKLEARN, path, n], 3) for n in ("1", "-1"))
            ours = [run(command, 3)]
            with dask_client() as client:
                ours.append(run([*command, "--scheduler", client.scheduler.address], 3))
            for each in ours:
                assert abs(json.loads(each[2])["metrics"]["score"]["mean"] - float(peer[2])) < 1e-9
            rows.append([f"{n_rows:,} rows", *(f"{each[0]:.2f}" for each in (peer, *ours))])
    show("A forest, seconds", ["", "scikit-learn script", "command", "on Dask"], rows)


def status():
    seconds = []
    for n_settings in (20, 200, 2000):
        with tempfile.TemporaryDirectory() as folder:
            executor, grid = foldpar.Executor("serial", checkpoint=folder), {"x": range(n_settings)}
            foldpar.search_folds(lambda fold: 0, grid, range(9), executor=executor)
            seconds.append(run([*FOLDPAR, "status", folder], 3)[0])
    show("Status, seconds", ["100 fits", "1,000", "10,000"], [[f"{s:.2f}" for s in seconds]])
    target("status for ten times the fits", seconds[2] / seconds[1], at_most=10)


if __name__ == "__main__":
    main(overhead, against_sklearn, status)
