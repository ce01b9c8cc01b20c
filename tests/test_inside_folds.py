"""Reports, folders and saves, from inside a running fold."""

import contextlib
import copy
import gc
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import foldpar
from foldpar.checkpoint.folders import SavedFolders
from support import (
    ON_WINDOWS,
    ROWS,
    CommandLineCluster,
    address_of,
    needs_posix,
    notes,
    perform,
    run_script,
    start_script,
    wait_until,
)


def count_up(fold, n_steps=6, after_step=lambda fold, step: None):
    state = fold.dir / "nested" / "total"
    state.parent.mkdir(exist_ok=True)
    total = int(state.read_text()) if state.exists() else 0
    for step in range(len(fold.history), n_steps):
        state.write_text(str(total := total + step + fold.index))
        fold.report(step=step, total=np.float32(total))
        fold.save()
        after_step(fold, step)
    return total


def unbroken_history(index, n_steps=6):
    totals = np.cumsum(np.arange(n_steps) + index)
    return [{"step": step, "total": total} for step, total in enumerate(totals)]


def files_of(folder):
    return {
        e.relative_to(folder).as_posix(): e.read_text() for e in folder.rglob("*") if e.is_file()
    }


def test_histories_and_folders_come_back(backend):
    def train(fold):
        assert (fold.attempt, list(fold.dir.iterdir())) == (0, [])
        total = count_up(copy.deepcopy(fold))
        (fold.dir / "empty").mkdir()
        (shutil.copy if ON_WINDOWS else os.symlink)(fold.dir / "nested/total", fold.dir / "last")
        (fold.dir / "run.sh").touch(0o700)
        fold.keep(place=fold.dir)
        return total

    result = foldpar.run_folds(train, ROWS, cv=2, executor=backend)
    for fold in result.folds:
        total = str(15 + 6 * fold.index)
        assert fold.history == unbroken_history(fold.index)
        assert files_of(fold.dir) == {"nested/total": total, "last": total, "run.sh": ""}
        assert (fold.dir / "empty").is_dir()
        assert os.access(fold.dir / "run.sh", os.X_OK)
        assert not fold.kept["place"].exists()
    folder, saved = fold.dir, pickle.dumps(result)
    del result, fold
    gc.collect()
    assert not folder.exists()
    fold = pickle.loads(saved).folds[1]
    assert files_of(fold.dir)["last"] == "21"


def test_very_many_reports(backend, tmp_path):
    def train(fold):
        for step in range(10_000):
            fold.report(loss=1 / (1 + step))
        return 1

    executor = foldpar.Executor(backend, checkpoint=tmp_path)
    (fold,) = foldpar.run_folds(train, ROWS, only=[1], executor=executor).folds
    assert fold.history == [{"loss": 1 / (1 + step)} for step in range(10_000)]
    assert fold.dir is None


def test_a_report_does_not_wait_for_the_caller(workers, tmp_path):
    def train(fold):
        (tmp_path / f"begun {fold.index}").touch()
        wait_until((tmp_path / "begun 1").exists)
        if fold.index:
            wait_until((tmp_path / "caller is busy").exists)
            for step in range(30_000):  # more than a pipe holds
                fold.report(loss=step)
            (tmp_path / "reported").touch()
        return 1

    def keep_busy(fold):
        (tmp_path / "caller is busy").touch()
        wait_until((tmp_path / "reported").exists)

    executor = foldpar.Executor(workers, n_jobs=2, on_fold=keep_busy)
    assert len(foldpar.run_folds(train, ROWS, cv=2, executor=executor).folds[1].history) == 30_000


def test_a_crash_goes_back_to_the_last_save(workers):
    def crash_once(fold, step):
        if (step, fold.attempt) == (2, 0):
            (fold.dir / "unsaved").touch()
            (fold.dir / "nested" / "total").write_text("99")
            fold.report(step=-1)
            perform("kill")

    def train(fold):
        fold.keep(start=(fold.attempt, len(fold.history)))
        return count_up(fold, after_step=crash_once)

    (fold,) = foldpar.run_folds(train, ROWS, only=[0], executor=workers).folds
    assert (fold.score, fold.kept["start"]) == (15, (1, 3))
    assert fold.history == unbroken_history(0)
    assert files_of(fold.dir) == {"nested/total": "15"}


@pytest.mark.slow
def test_only_changes_travel_and_a_save_that_is_cut_off_leaves_the_last_whole(workers, monkeypatch):
    received, receive = [], SavedFolders.receive
    large = np.random.default_rng(0).bytes(20 * 2**20)

    def kill_in_the_second_large_file(self, digest, offset, data):
        received.append(len(data))
        if sum(received) > 21 * 2**20 and offset == 2**20:
            psutil.Process(int(data.split()[0])).kill()
        receive(self, digest, offset, data)

    def train(fold):
        if fold.attempt:
            assert (fold.dir / "renamed").read_bytes() == large
            return int((fold.dir / "small").read_text())
        (fold.dir / "large").write_bytes(large)
        fold.save()
        (fold.dir / "large").rename(fold.dir / "renamed")
        for step in range(3):
            (fold.dir / "small").write_text(str(step))
            fold.save()
        (fold.dir / "renamed").write_bytes(b"%15d " % os.getpid() * 2**22)
        (fold.dir / "small").write_text("9")
        fold.save()

    monkeypatch.setattr(SavedFolders, "receive", kill_in_the_second_large_file)
    result = foldpar.run_folds(train, ROWS, only=[0], executor=workers)
    assert result.mean == 2
    assert received[:24] == [2**20] * 20 + [1, 1, 1, 2**20]
    assert (result.folds[0].dir / "renamed").read_bytes() == large


@pytest.mark.slow
@needs_posix
def test_a_fold_that_saves_outlasts_any_number_of_workers(client, monkeypatch):
    def end_the_workers_job(fold, step):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)

    monkeypatch.setattr("foldpar.engine.scheduler._MOST_LOSSES", 2)
    executor = foldpar.Executor(client, retries=0)
    result = foldpar.run_folds(
        lambda fold: count_up(fold, 3, end_the_workers_job), ROWS, only=[0], executor=executor
    )
    assert result.folds[0].history == unbroken_history(0, 3)


@pytest.mark.slow
def test_a_save_moves_to_a_worker_with_another_disk(tmp_path):
    def wait_for_the_end(fold, step):
        if (step, fold.attempt) == (2, 0):
            (tmp_path / "saved").touch()
            time.sleep(600)

    with ThreadPoolExecutor() as threads, CommandLineCluster(tmp_path) as cluster:
        first = cluster.add_worker("--local-directory", "first")
        options = {"only": [1], "executor": foldpar.Executor(cluster.address, retries=0)}
        running = threads.submit(
            foldpar.run_folds, lambda fold: count_up(fold, 6, wait_for_the_end), ROWS, **options
        )
        wait_until((tmp_path / "saved").exists)
        first.kill()
        cluster.add_worker("--local-directory", "second")
        assert running.result(60).folds[0].history == unbroken_history(1)


@pytest.mark.filterwarnings(r"ignore:\s*\d+ fits failed")
def test_a_time_limit_allows_a_last_save_but_no_score(workers, tmp_path):
    def train(fold):
        if fold.attempt or fold.index:
            return len(fold.history)
        is_over = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: fold.save() or is_over.set())
        (fold.dir / "weights").write_text("half")
        fold.report(loss=1)
        while not is_over.is_set():
            time.sleep(0.01)
        return 7

    executor = foldpar.Executor(workers, fold_timeout=1, checkpoint=tmp_path)
    stopped = foldpar.run_folds(train, ROWS, cv=2, executor=executor).folds[0]
    assert (stopped.failure.kind, files_of(stopped.dir)) == ("timeout", {"weights": "half"})
    resumed = foldpar.run_folds(train, ROWS, cv=2, executor=executor).folds[0]
    assert (resumed.score, files_of(resumed.dir)) == (1, {"weights": "half"})


KILLED_SCRIPT = """
    import os, sys, time, foldpar, numpy as np

    def train(fold):
        start = 0 if fold.attempt else int(open("start.txt").read())
        saved = list(fold.dir.glob("*.txt"))
        total = int(saved[0].read_text()) if saved else start
        for step in range(len(fold.history), 4):
            print(fold.attempt, step, fold.dir, file=open("log", "a"), flush=True)
            while step == 2 and not os.path.exists("go on"):
                fold.report(total=-1)
                time.sleep(0.05)
            (fold.dir / "total.txt").write_text(str(total := total + step))
            fold.report(total=total)
            fold.save()
        return total

    executor = foldpar.Executor(sys.argv[1], checkpoint="runs")
    (fold,) = foldpar.run_folds(train, np.eye(5), only=[3], executor=executor).folds
    print(fold.reused, [e["total"] for e in fold.history], (fold.dir / "total.txt").read_text())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "blow"),
    [("serial", "interrupt"), ("local", "kill"), ("dask", "kill")],
)
def test_a_killed_caller_resumes_inside_a_fold(request, place, blow, tmp_path):
    address = address_of(request.getfixturevalue("client") if place == "dask" else place)
    source = KILLED_SCRIPT
    for name in ("start.txt", "log", "go on"):
        source = source.replace(f'"{name}"', repr(str(tmp_path / name)))
    (tmp_path / "start.txt").write_text("10")
    script = start_script(tmp_path, source, address)
    wait_until(lambda: len(notes(tmp_path / "log")) == 3)
    wait_until(lambda: foldpar.load(tmp_path / "runs")[0].result().folds[0].history[2:])
    (run,) = foldpar.load(tmp_path / "runs")
    assert files_of(run.result().folds[0].dir) == {"total.txt": "11"}
    assert "total -1" in repr(run)
    script.kill() if blow == "kill" or ON_WINDOWS else script.send_signal(signal.SIGINT)
    *_, working_folder = notes(tmp_path / "log")[-1].split()
    wait_until(lambda: not Path(working_folder).exists())

    (tmp_path / "go on").touch()
    assert run_script(tmp_path, source, address)[0] == "False [10, 11, 13, 16] 16\n"
    assert [each[:3] for each in notes(tmp_path / "log")] == ["0 0", "0 1", "0 2", "1 2", "1 3"]
    assert len(list(tmp_path.glob("runs/folders/*/*"))) == 1
    if place == "serial":
        assert run_script(tmp_path, source, address)[0] == "True [10, 11, 13, 16] 16\n"
        (tmp_path / "start.txt").write_text("200")  # which only the first attempt read
        assert run_script(tmp_path, source, address)[0] == "False [200, 201, 203, 206] 206\n"


@pytest.mark.parametrize("change", ["nothing", "setting", "files"])
def test_a_save_is_used_only_while_it_holds(tmp_path, change):
    def interrupt(fold, step):
        if step == 2 and not (tmp_path / "once").exists():
            (tmp_path / "once").touch()
            raise KeyboardInterrupt

    def train(fold):
        fold.keep(start=len(fold.history))
        return count_up(fold, n_steps, interrupt)

    n_steps, options = 6, {"only": [0], "executor": foldpar.Executor(checkpoint=tmp_path / "runs")}
    with pytest.raises(KeyboardInterrupt):
        foldpar.run_folds(train, ROWS, **options)
    n_steps += change == "setting"
    if change == "files":
        next(tmp_path.rglob("total")).unlink()
    (fold,) = foldpar.run_folds(train, ROWS, **options).folds
    assert fold.kept["start"] == 3 * (change == "nothing")
    assert fold.history == unbroken_history(0, n_steps)


def test_a_slip_at_the_end_loses_nothing_else(backend, tmp_path):
    def train(fold):
        count_up(fold)
        fold.keep(weights=[1], log=sys.stdin if fold.index == 1 else None)
        fold.keep(**{"lock": threading.Lock()} if fold.index == 1 else {})
        return [{"good": 1, "table": np.eye(2)}, {"good": 2, "table": 0}, None][fold.index]

    executor = foldpar.Executor(backend, checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="Parts of results are missing"):
        result = foldpar.run_folds(train, ROWS, cv=3, executor=executor)
    for each in (foldpar.load(tmp_path)[0].result(), result):
        assert each["test_good"].tolist()[:2] == [1, 2]
        assert [fold.history for fold in each.folds] == list(map(unbroken_history, range(3)))
        assert all(fold.kept["weights"] == [1] and files_of(fold.dir) for fold in each.folds)
        assert "ndarray" in each.folds[0].failure.message
        assert "as 'table'" in each.folds[0].failure.message
        assert "NoneType" in each.folds[2].failure.message
        is_whole = each is result and backend == "serial"
        assert is_whole or "kept['lock']" in each.folds[1].failure.message


def test_when_all_fail_the_error_has_their_histories():
    with pytest.raises(ValueError, match="All the 2 fits failed") as caught:
        foldpar.run_folds(lambda fold: count_up(fold) / 0, ROWS, cv=2, executor="serial")
    assert caught.value.folds[1].history == unbroken_history(1)
    assert files_of(caught.value.folds[1].dir) == {"nested/total": "21"}


def test_only_some_folds(backend):
    def train(fold):
        return np.random.rand() + fold.seed + fold.X_test.sum()

    executor = foldpar.Executor(backend, random_state=1)
    whole = foldpar.run_folds(train, ROWS, executor=executor)
    some = foldpar.run_folds(train, ROWS, only=[3, 1], executor=executor)
    assert some.to_frame()["test_score"].to_dict() == {i: whole.folds[i].score for i in (1, 3)}
    assert "No interval: only some" in repr(some)


def test_a_lone_fold_runs_where_a_debugger_is():
    assert foldpar.run_folds(lambda fold: os.getpid(), ROWS, only=[3]).mean == os.getpid()


@pytest.mark.parametrize("only", [[], [5], [-1], 3, ["3"]], ids=str)
def test_bad_fold_numbers(only):
    with pytest.raises(ValueError, match="only"):
        foldpar.run_folds(lambda fold: 1, ROWS, only=only)


def test_misuse_is_named():
    def run(train):
        return foldpar.run_folds(train, ROWS, only=[0], error_score="raise")

    with pytest.raises(TypeError, match="got note='fine'"):
        run(lambda fold: fold.report(loss=1, note="fine"))
    with pytest.raises(RuntimeError, match="in its own process"):
        run(lambda fold: pickle.loads(pickle.dumps(fold)).save())


def test_progress_shows_each_running_fold(backend, tmp_path, monkeypatch):
    def train(fold):
        fold.n_steps = 10
        fold.report(loss=0.125, **{"\x1b[2J": 1})
        wait_until(lambda: f"fold {fold.index}: step" in (tmp_path / "shown").read_text())
        return 1

    with open(tmp_path / "shown", "w") as shown, contextlib.redirect_stderr(shown):
        executor = foldpar.Executor(backend, progress=True)
        foldpar.search_folds(train, {"rate": [3]}, ROWS, cv=2, executor=executor)
    line = next(each for each in notes(tmp_path / "shown") if "fold 1" in each)
    assert line.startswith("  fold 1: step 1 of 10, loss 0.125, \\x1b[2J 1, ")
    assert line.endswith(" left (rate=3)")


def test_the_picture_of_histories():
    result = foldpar.run_folds(lambda f: count_up(f, 4 + f.index), ROWS, cv=3, executor="serial")
    *folds, mean = result.plot_history().lines
    assert [len(each.get_xdata()) for each in folds] == [4, 5, 6]
    assert list(mean.get_ydata()) == [each["total"] for each in unbroken_history(1, 4)]
    with pytest.raises(ValueError, match=r"they reported \['step', 'total'\]"):
        result.plot_history("loss")
