"""Crashes, time limits, Ctrl-C and kills, with real processes and real signals."""

import errno
import os
import signal

import numpy as np
import psutil
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import foldpar
from foldpar.backends.process import payload_file
from support import (
    ON_WINDOWS,
    ROWS,
    TARGETS,
    Scripted,
    address_of,
    is_gone,
    needs_posix,
    notes,
    run_script,
    start_script,
    wait_until,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(r"ignore:\s*\d+ fits failed", "ignore:One or more"),
]


@pytest.mark.parametrize(
    ("act", "cause"), [("segfault", "SIGSEGV"), ("kill", "SIGKILL"), ("exit", "status 3")]
)
def test_a_crash_costs_only_its_own_fold(workers, tmp_path, act, cause):
    model = Scripted(1.0, act, at=13, log=tmp_path / "log")
    result = foldpar.cross_validate(model, ROWS, TARGETS, cv=20, executor=workers)
    (failure,) = result.failures
    assert (failure.fold, failure.kind) == (13, "crash")
    assert ("status" if ON_WINDOWS else cause) in failure.message
    assert np.nansum(result["test_score"]) == 19
    assert len(notes(tmp_path / "log")) == 21


def test_a_crash_that_passes_is_retried(workers, tmp_path):
    def flaky(fold):
        if fold.index == 2 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return 1

    assert foldpar.run_folds(flaky, ROWS, executor=workers).mean == 1
    (tmp_path / "crashed").unlink()
    assert (
        len(foldpar.run_folds(flaky, ROWS, executor=foldpar.Executor(workers, retries=0)).failures)
        == 1
    )


@pytest.mark.parametrize(("act", "kind"), [("kill", "crash"), ("block", "timeout")])
def test_the_rest_of_a_bundle_is_not_blamed(workers, act, kind):
    model = make_pipeline(FunctionTransformer(), Scripted(1.0, at=0))
    executor = foldpar.Executor(workers, fold_timeout=1, retries=0)
    grid = {"scripted__act": [None, act, "nothing", "more of it"]}
    search = foldpar.GridSearchCV(model, grid, cv=4, executor=executor).fit(ROWS, TARGETS)
    failures = [[(f.fold, f.kind) for f in search.result(each).failures] for each in range(4)]
    assert failures == [[], [(0, kind)], [], []]


def test_the_time_limit_stops_native_code_and_leaves_the_cluster_alone(workers, tmp_path):
    members = None if workers == "local" else workers.run(os.getpid)
    model = Scripted(1.0, "block", at=0, log=tmp_path / "log", seconds=0.1)
    executor = foldpar.Executor(workers, fold_timeout=0.6, fresh_workers=True)
    result = foldpar.cross_validate(model, ROWS, TARGETS, cv=3, executor=executor)
    # Starting a process takes longer than the limit, and must not count.
    assert [(each.fold, each.kind) for each in result.failures] == [(0, "timeout")]
    assert [is_gone(line.split()[-1]) for line in notes(tmp_path / "log")] == [True] * 3
    assert foldpar.cross_validate(Scripted(1.0), ROWS, TARGETS, executor=workers).mean == 1
    assert members is None or workers.run(os.getpid) == members


def test_the_time_limit_counts_for_each_fit_of_a_bundle(workers):
    model = make_pipeline(FunctionTransformer(), Scripted(seconds=0.3))
    executor = foldpar.Executor(workers, fold_timeout=1)
    search = foldpar.GridSearchCV(model, {"scripted__value": range(5)}, cv=2, executor=executor)
    assert list(search.fit(ROWS, TARGETS).cv_results_["mean_test_score"]) == list(range(5))


def test_the_serial_backend_refuses_what_it_cannot_keep():
    with pytest.raises(ValueError, match="n_jobs=1"):
        foldpar.Executor("serial", fold_timeout=1)


BLOCKS_AFTER_TWO_FOLDS = """
    import ctypes, os, signal, subprocess, sys, threading
    import numpy as np
    import foldpar

    def train(fold):
        if fold.index >= 2 and os.path.exists(BLOCK):
            child = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"])
            with open(LOG, "a") as log:
                log.write(f"{os.getpid()} {child.pid}\\n")
            if os.name == "nt":
                ctypes.PyDLL("kernel32").Sleep(600_000)
            ctypes.PyDLL(None).sleep(600)
        return fold.index

    def press_ctrl_c():  # a test on Windows has no console to press it in
        while not os.path.exists("press"):
            threading.Event().wait(0.05)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=press_ctrl_c, daemon=True).start()

    BLOCK, LOG = os.path.abspath("block"), os.path.abspath("log")
    executor = foldpar.Executor(sys.argv[1], n_jobs=2, checkpoint="runs")
    try:
        print(foldpar.run_folds(train, np.ones((1000, 1000)), executor=executor).run.n_reused)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
"""


def start_and_block(folder, backend, **options):
    (folder / "block").touch()
    script = start_script(folder, BLOCKS_AFTER_TWO_FOLDS, backend, **options)
    wait_until(lambda: len(notes(folder / "log")) == 2)
    return script, " ".join(notes(folder / "log")).split()


def test_ctrl_c_stops_the_fits_and_keeps_what_is_finished(workers, tmp_path):
    script, fits = start_and_block(tmp_path, address_of(workers))
    (tmp_path / "press").touch() if ON_WINDOWS else os.killpg(script.pid, signal.SIGINT)
    assert script.stdout.readline() == "interrupted\n"
    assert script.communicate() == ("", "")
    wait_until(lambda: all(map(is_gone, fits)))
    (tmp_path / "block").unlink()
    (tmp_path / "press").unlink(missing_ok=True)
    out, err = run_script(tmp_path, BLOCKS_AFTER_TWO_FOLDS, "serial")
    assert (out, err) == ("2\n", "foldpar: Reused 2 results from the checkpoint.\n")


@needs_posix
@pytest.mark.parametrize("error", [KeyboardInterrupt, LookupError])
def test_folds_that_end_while_the_caller_is_busy_are_kept(workers, tmp_path, error):
    def dawdle(fold):
        wait_until(lambda: len(notes(tmp_path / "log")) >= 2)
        fits = [psutil.Process(int(line.split()[-1])) for line in notes(tmp_path / "log")]
        wait_until(lambda: all(each.status() == psutil.STATUS_SLEEPING for each in fits))
        wait_until(lambda: workers == "local" or not any(workers.processing().values()))
        raise error

    model = Scripted(log=tmp_path / "log")
    executor = foldpar.Executor(workers, n_jobs=2, checkpoint=tmp_path, on_fold=dawdle)
    with pytest.raises(error):
        foldpar.cross_validate(model, ROWS, TARGETS, cv=2, executor=executor)
    executor = foldpar.Executor("serial", checkpoint=tmp_path, progress=False)
    assert foldpar.cross_validate(model, ROWS, TARGETS, cv=2, executor=executor).run.n_reused == 2


@needs_posix
@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, TimeoutError])
def test_a_signal_in_the_middle_of_a_message_does_no_harm(monkeypatch, error):
    def half_read(connection):
        monkeypatch.undo()
        os.read(connection.fileno(), 4)
        raise error

    one = foldpar.Executor("local", n_jobs=1)
    monkeypatch.setattr("multiprocessing.connection.Connection.recv_bytes", half_read)
    with pytest.raises(error):
        foldpar.run_folds(lambda fold: 1, ROWS, executor=one)
    assert foldpar.run_folds(lambda fold: 2, ROWS, executor=one).mean == 2


@pytest.mark.parametrize("backend", ["local", "dask", "cluster"])
def test_nothing_outlives_a_killed_caller(backend, tmp_path, request):
    backend = (
        request.getfixturevalue("client").scheduler.address if backend == "cluster" else backend
    )
    (scratch := tmp_path / "scratch").mkdir()
    variables = {"TMPDIR": str(scratch), "JOBLIB_TEMP_FOLDER": str(scratch)}
    script, fits = start_and_block(tmp_path, backend, env=variables)
    children = [each.pid for each in psutil.Process(script.pid).children(recursive=True)]
    script.kill()
    wait_until(lambda: all(map(is_gone, [*fits, *children])))
    assert list(scratch.iterdir()) == []


def test_full_shared_memory_falls_back_to_disk_and_a_full_disk_is_named(monkeypatch):
    write, full = payload_file._write, {"/dev/shm"}

    def write_unless_full(folder, frames):
        if folder in full or None in full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(folder, frames)

    monkeypatch.setattr(payload_file, "_write", write_unless_full)
    assert foldpar.run_folds(lambda fold: 1, np.random.rand(9), executor="local").mean == 1
    full.add(None)
    with pytest.raises(OSError, match=r"No space on disk.*JOBLIB_TEMP_FOLDER"):
        foldpar.run_folds(lambda fold: 1, np.random.rand(9), executor="local")
