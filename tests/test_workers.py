"""Where folds run, with how many threads, and what the caller sees meanwhile."""

import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import psutil
import pytest
import threadpoolctl
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge

import foldpar
from foldpar import machine
from foldpar.backends.process import payload_file
from foldpar.backends.process.pool import pool
from support import (
    ROWS,
    TARGETS,
    Scripted,
    is_gone,
    needs_posix,
    note,
    notes,
    run_script,
    wait_until,
)

needs_two_cores = pytest.mark.skipif(machine.cores() < 2, reason="needs two cores")


def thread_counts(fold):
    import lightgbm

    return {
        "native": max(each["num_threads"] for each in threadpoolctl.threadpool_info()),
        "nested": joblib.effective_n_jobs(-1),
        "explicit": joblib.effective_n_jobs(64),
        "lightgbm": lightgbm.LGBMRegressor()._process_n_jobs(None),
    }


def test_workers_times_threads_stay_within_the_cores(workers):
    X = np.zeros((4 * machine.cores(), 1))
    result = foldpar.run_folds(thread_counts, X, cv=len(X), executor=workers)
    assert {name: result.summary(name).mean for name in result.metrics} == dict.fromkeys(
        result.metrics, 1
    )


@needs_two_cores
def test_spare_cores_become_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    result = foldpar.run_folds(thread_counts, ROWS, cv=foldpar.Holdout(), executor="local")
    assert result.folds[0].scores["native"] == result.folds[0].scores["nested"] == machine.cores()


def test_lightgbm_in_the_caller_and_then_on_workers(workers, cancer):
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(*cancer)
    assert_array_equal(
        foldpar.cross_val_score(model, *cancer, executor=workers),
        ms.cross_val_score(model, *cancer),
    )


def most_at_once(result):
    spans = [(each.started, each.started + each.elapsed) for each in result.folds]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def test_n_jobs_caps_the_folds_at_once(workers):
    result = foldpar.cross_validate(
        Scripted(seconds=0.05), ROWS, TARGETS, n_jobs=1, executor=workers
    )
    assert most_at_once(result) == 1


def test_scarce_memory_means_fewer_workers(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 0)
    result = foldpar.cross_validate(Scripted(seconds=0.05), ROWS, TARGETS, executor="local")
    assert most_at_once(result) == 1


def process_ids(executor):
    return set(foldpar.run_folds(lambda fold: os.getpid(), ROWS, executor=executor)["test_score"])


def test_auto_follows_joblib(client):
    assert process_ids(foldpar.Executor(n_jobs=1)) == {os.getpid()}
    with joblib.parallel_config(n_jobs=1):
        assert process_ids(None) == {os.getpid()}
    with client.as_current(), joblib.parallel_config("dask", client=client):
        assert client.scheduler.address in foldpar.run_folds(lambda fold: 0, ROWS).run.where


def test_workers_stay_warm_until_their_surroundings_change(monkeypatch):
    one = foldpar.Executor("local", n_jobs=1)
    assert process_ids(one) == process_ids(one)
    monkeypatch.setenv("SETTING", "7")
    assert foldpar.run_folds(lambda _: int(os.environ["SETTING"]), ROWS, executor=one).mean == 7


@pytest.mark.slow
def test_a_further_worker_is_expected_to_start_as_slowly_as_the_others():
    pool.release()
    process_ids(foldpar.Executor("local", n_jobs=2))
    assert pool.seconds_to_have(2) == 0 < pool.seconds_to_have(3)


@pytest.mark.slow
def test_fresh_workers(workers):
    assert len(process_ids(foldpar.Executor(workers, fresh_workers=True))) == 5


@pytest.mark.slow
def test_a_function_that_leaks_finishes_twenty_folds(workers):
    def leak(fold):
        vars(np).setdefault("leaked", []).append(np.ones(2**24))
        return len(np.leaked)

    one = foldpar.Executor(workers, n_jobs=1)
    assert foldpar.run_folds(leak, ROWS, cv=20, executor=one)["test_score"].max() < 20


def test_unchanged_data_is_written_once_and_changed_data_is_never_stale(monkeypatch):
    written = []
    write = payload_file._write
    monkeypatch.setattr(
        payload_file,
        "_write",
        lambda *given: written.append(sum(map(len, given[1]))) or write(*given),
    )
    X, extra = np.random.rand(1000, 500), np.random.rand(500_000)

    def first_cell(fold):
        return fold.X_test[0, 0] + 0 * extra[0]

    for cv in (10, 500):
        foldpar.run_folds(first_cell, X, cv=cv, executor="local")
    assert sum(size > 10**6 for size in written) == 2
    X[0, 0] = 42
    assert foldpar.run_folds(first_cell, X, executor="local")["test_score"][0] == 42


@pytest.mark.slow
def test_workers_map_the_data_and_do_not_grow_with_the_folds():
    X = np.random.rand(20_000, 1000)

    def private_bytes(fold):
        fold.X_test.sum()
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    pool.release()
    few, many = (foldpar.run_folds(private_bytes, X, cv=cv, executor="local") for cv in (5, 50))
    assert few["test_score"].max() < X.nbytes
    assert many["test_score"].max() < 1.2 * few["test_score"].max()
    pool.release()


@pytest.mark.slow
def test_calls_from_several_threads(backend, diabetes):
    def scores(alpha):
        return foldpar.cross_val_score(Ridge(alpha), *diabetes, executor=backend)

    with ThreadPoolExecutor(3) as threads:
        for alpha, found in enumerate(threads.map(scores, range(6))):
            np.testing.assert_allclose(found, ms.cross_val_score(Ridge(alpha), *diabetes))


def test_on_fold_sees_each_fold_in_the_caller(backend):
    seen = []
    executor = foldpar.Executor(backend, on_fold=lambda fold: seen.append((fold.index, fold.score)))
    foldpar.run_folds(lambda fold: 2 * fold.index, ROWS, executor=executor)
    assert sorted(seen) == [(index, 2 * index) for index in range(5)]


def test_raising_from_on_fold_cancels_the_rest(backend, tmp_path):
    def stop(fold):
        raise LookupError

    def train(fold):
        note(tmp_path / "log", os.getpid())
        time.sleep(600 * (fold.index > 0))
        return 0

    with pytest.raises(LookupError):
        foldpar.run_folds(train, ROWS, cv=20, executor=foldpar.Executor(backend, on_fold=stop))
    begun = notes(tmp_path / "log")
    assert len(begun) == 1 if backend == "serial" else len(begun) < 20
    wait_until(lambda: any(map(is_gone, begun)) or len(begun) == 1)


def test_a_pruned_call_leaves_its_workers_warm(workers):
    def stop(fold):
        raise LookupError

    def pause(fold):
        time.sleep(0.01)
        return os.getpid()

    warm = set(foldpar.run_folds(pause, ROWS, cv=20, executor=workers)["test_score"])
    with pytest.raises(LookupError):
        foldpar.run_folds(
            pause, np.ones(900), cv=900, executor=foldpar.Executor(workers, on_fold=stop)
        )
    assert foldpar.run_folds(lambda fold: 7, ROWS, executor=workers).mean == 7
    assert not any(map(is_gone, warm))


@pytest.mark.slow
def test_a_function_on_a_frame_does_not_wait_for_scikit_learn(tmp_path):
    source = """
        import sys, foldpar, pandas

        def train(fold):
            return fold.X_test["a"].sum() + fold.y_test.sum() + 100 * ("sklearn" in sys.modules)

        table = pandas.DataFrame({"a": [1, 2, 3, 4]}, index=[9, 7, 8, 6])
        print(foldpar.run_folds(train, table, table["a"] / 2, cv=2)["test_score"])
    """
    assert run_script(tmp_path, source)[0] == "[ 4.5 10.5]\n"


def test_a_tiny_job_starts_and_loads_nothing_and_many_move_to_workers(tmp_path):
    source = """
        import sys
        import foldpar, psutil
        print([name for name in ("dask", "pandas", "matplotlib", "sklearn") if name in sys.modules])
        from foldpar.backends import in_process
        from sklearn.datasets import load_iris
        from sklearn.naive_bayes import GaussianNB

        def where():
            return foldpar.cross_validate(GaussianNB(), *load_iris(return_X_y=True)).run.where

        usual, in_process._IN_PROCESS_SECONDS = in_process._IN_PROCESS_SECONDS, 600
        print(where(), psutil.Process().children())
        in_process._IN_PROCESS_SECONDS = usual
        print(any("caller" not in where() for _ in range(10_000)))
    """
    out, err = run_script(tmp_path, source)
    assert out.splitlines() == ["[]", "in the caller (too small for workers) []", "True"]
    assert err == ""


@needs_two_cores
def test_a_long_fit_in_the_caller_is_kept_while_workers_take_the_rest(tmp_path):
    source = """
        import os, time
        import foldpar
        from foldpar.transport.payload import Manifest

        Manifest.is_tame = True  # as if it were scikit-learn's code

        def train(fold):
            with open("log", "a") as log:
                print(fold.index, file=log)
            while len(open("log").readlines()) < 2:
                time.sleep(0.01)
            return 1

        result = foldpar.run_folds(train, range(4), cv=2)
        print([each.worker == "caller" for each in result.folds])
    """
    assert run_script(tmp_path, source)[0] == "[True, False]\n"
    assert notes(tmp_path / "log") == ["0", "1"]


@pytest.mark.slow
@needs_posix
def test_progress_shows_in_a_terminal_and_not_in_a_pipe():
    source = "import foldpar; foldpar.run_folds(lambda f: float(f.index < 4 or input()) / 4, "
    command = [sys.executable, "-c", source + "range(9), executor='serial')"]
    (ours, theirs), shown = os.openpty(), b""
    options = {"stdin": subprocess.PIPE, "env": os.environ | {"TERM": "xterm"}}
    piped, seen = (
        subprocess.Popen(command, stderr=e, **options) for e in (subprocess.PIPE, theirs)
    )
    while not re.search(rb"4/5 folds, mean 0.25, .* s left", shown):
        shown += os.read(ours, 2**16)
    assert [each.communicate(b"1\n")[1] for each in (piped, seen)] == [b"", None]


def hold_device(fold):
    """Fails if another fold holds it meanwhile."""
    with socket.socket(socket.AF_UNIX) as holder:
        holder.bind(f"\0test-{os.getppid()}-{os.environ['CUDA_VISIBLE_DEVICES']}")
        time.sleep(0.2)
    return int(os.environ["CUDA_VISIBLE_DEVICES"])


@pytest.mark.slow
def test_each_running_fold_has_a_device_of_its_own(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "14,15,16")
    result = foldpar.run_folds(hold_device, ROWS, cv=6, executor=foldpar.Executor(devices=[0, 2]))
    assert set(result["test_score"]) == {14, 16}
    with pytest.raises(ValueError, match="only these are visible"):
        foldpar.run_folds(hold_device, ROWS, executor=foldpar.Executor(devices=[3]))


@pytest.mark.slow
def test_by_default_gpu_folds_do_not_pile_up(monkeypatch):
    def train(fold):
        if fold.index < 0:
            import torch  # noqa: F401
        return hold_device(fold)

    pytest.importorskip("torch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "17")
    assert most_at_once(foldpar.run_folds(train, ROWS, cv=3)) == 1
