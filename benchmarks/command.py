"""What the `foldpar` command costs beyond the same job written in Python."""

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

from common import main, show, target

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


if __name__ == "__main__":
    main(overhead)
