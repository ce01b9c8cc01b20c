"""Plain cross-validation: long folds, tiny scripts, many short fits, and memory."""

import contextlib
import statistics
import subprocess
import sys
import time

import joblib
import numpy as np
import psutil
from sklearn import datasets, model_selection
from sklearn.dummy import DummyRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

import foldpar
from common import OUT, main, mnist, ratio, target
from foldpar.bench import sides
from foldpar.bench.timing import measure


def every_way():
    folds = model_selection.StratifiedKFold(5, shuffle=True, random_state=0)
    network = MLPClassifier((256,), max_iter=40, n_iter_no_change=40, random_state=0)
    cancer = datasets.load_breast_cancer(return_X_y=True)
    jobs = {
        "five long folds": sides.Workload(network, *mnist(), folds),
        "569 tiny folds": sides.Workload(GaussianNB(), *cancer, model_selection.LeaveOneOut()),
    }
    timings = {name: sides.time_every_way(job) for name, job in jobs.items()}

    @contextlib.contextmanager
    def joblib_on_dask():
        with sides.dask_client(), joblib.parallel_config("dask"):
            yield lambda: jobs["569 tiny folds"](model_selection, n_jobs=-1)

    long, tiny = timings.values()
    tiny["scikit-learn on Dask"] = measure(joblib_on_dask)
    for name, found in timings.items():
        print(sides.table(name, found), "\n")
    OUT.mkdir(exist_ok=True)
    sides.chart(timings, OUT / "folds.png")
    peer, ours = "scikit-learn n_jobs=-1", "foldpar local"
    target("five long folds, against scikit-learn", ratio(long[peer], long[ours]), at_least=1.1)
    target("tiny folds, against scikit-learn", ratio(tiny[peer], tiny[ours]), at_least=1)
    on_dask = ratio(tiny["scikit-learn on Dask"], tiny["foldpar on Dask"])
    target("tiny folds on Dask, against joblib's backend", on_dask, at_least=2)


def tiny_script():
    source = """
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from {} import cross_validate
print(cross_validate(LogisticRegression(max_iter=500), *load_iris(return_X_y=True))["test_score"])
"""
    seconds, printed = {"sklearn.model_selection": [], "foldpar": []}, set()
    for _ in range(11):
        for library, times in seconds.items():
            started = time.perf_counter()
            printed.add(subprocess.check_output([sys.executable, "-c", source.format(library)]))
            times.append(time.perf_counter() - started)
    assert len(printed) == 1
    theirs, ours = map(statistics.median, seconds.values())
    target(f"whole iris script, over scikit-learn's {theirs:.2f} s", ours / theirs, at_most=1.15)


def memory():
    def one_gigabyte(on_dask):
        def private_bytes(fold):
            fold.X_test.sum()
            return _private_bytes()

        def job():
            X = np.random.default_rng(0).random((125_000, 1000))
            with sides.dask_client() if on_dask else contextlib.nullcontext("local") as executor:
                found = foldpar.run_folds(private_bytes, X, cv=50, executor=executor)
                logs = executor.run(_bytes_from_peers).values() if on_dask else ()
            return [found["test_score"].max() / 1e9, sum(logs) / 1e9]

        return measure(lambda: contextlib.nullcontext(job)).scores

    def leave_one_out():
        X, y, cv = np.zeros((50_000, 1)), np.arange(50_000.0), model_selection.LeaveOneOut()
        foldpar.cross_validate(DummyRegressor(), X, y, cv=cv, scoring="neg_mean_absolute_error")
        return [psutil.Process().memory_info().rss / 1e9]

    private, moved = one_gigabyte(False)[0], one_gigabyte(True)[1]
    caller = measure(lambda: contextlib.nullcontext(leave_one_out)).scores[0]
    target("GB private to a local worker, with 1 GB of data", private, at_most=0.5)
    target("GB passed to the second Dask worker", moved, at_most=1.05)
    target("GB in the caller, leave-one-out on 50,000 rows", caller, at_most=0.5)


def _private_bytes():
    used = psutil.Process().memory_info()
    return used.rss - used.shared


def _bytes_from_peers(dask_worker):
    return sum(each["total"] for each in dask_worker.transfer_incoming_log)


if __name__ == "__main__":
    main(every_way, tiny_script, memory)
