"""Real clusters: late, lost, mismatched, shared and encrypted."""

import asyncio
import contextlib
import logging
import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster, Security, Worker
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge

import foldpar
from foldpar.backends.dask import clients as dask_clients
from foldpar.backends.dask import cluster as dask_cluster
from foldpar.backends.dask.backend import DaskBackend
from foldpar.backends.dask.worker import BEGUN
from support import (
    ROWS,
    TARGETS,
    CommandLineCluster,
    Scripted,
    needs_posix,
    note,
    notes,
    wait_until,
)

pytestmark = [pytest.mark.slow, needs_posix]

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
}
LARGE = np.random.default_rng(0).random((1000, 500))


@contextlib.contextmanager
def in_this_process(n_workers):
    options = {"threads_per_worker": 1, "processes": False, "protocol": "tcp://", **LOOPBACK}
    with LocalCluster(n_workers=n_workers, **options) as cluster:  # noqa: SIM117
        with Client(cluster, set_as_default=False) as client:
            yield client


def noisy_scores(executor):
    options = {"scoring": "neg_mean_squared_error", "cv": 10}
    executor = foldpar.Executor(executor, random_state=0)
    return foldpar.cross_val_score(
        Scripted(seconds=0.01), ROWS, TARGETS, **options, executor=executor
    )


def test_a_late_threaded_worker_that_cannot_import_our_modules(tmp_path, capsys):
    with ThreadPoolExecutor() as threads, CommandLineCluster(tmp_path) as cluster:
        running = threads.submit(noisy_scores, cluster.address)
        wait_until(lambda: "Waiting for workers" in capsys.readouterr().err)
        cluster.add_worker("--nthreads", "3")
        assert_array_equal(running.result(), noisy_scores("serial"))
        with Client(cluster.address, set_as_default=False) as client, pytest.raises(ImportError):
            client.submit(__import__, "support").result()


def test_losing_every_worker_loses_nothing_and_uses_no_retry(tmp_path):
    def train(fold):
        note(tmp_path / "log", fold.index)
        time.sleep(0.3)
        return fold.X_test.sum()

    with ThreadPoolExecutor() as threads, CommandLineCluster(tmp_path) as cluster:
        executor = foldpar.Executor(cluster.address, retries=0, progress=False)
        worker = cluster.add_worker()
        running = threads.submit(foldpar.run_folds, train, LARGE, executor=executor)
        for n_begun in (2, 4):
            wait_until(lambda n=n_begun: len(notes(tmp_path / "log")) >= n)
            worker.kill()
            worker = cluster.add_worker()
        assert_allclose(running.result()["test_score"], LARGE.reshape(5, -1).sum(axis=1))


@pytest.mark.filterwarnings(r"ignore:\s*\d+ fits failed")
def test_a_fit_that_outlasts_its_workers_is_given_up_and_blames_no_other(tmp_path, capsys):
    def train(fold):
        note(tmp_path / "log", fold.index)
        time.sleep(600 * (fold.index == 0))
        return 1

    async def new_worker():
        return await Worker(
            client.scheduler.address, nthreads=1, **LOOPBACK | {"silence_logs": None}
        )

    with ThreadPoolExecutor() as threads, in_this_process(0) as client:
        worker, executor = client.sync(new_worker), foldpar.Executor(client, n_jobs=1)
        running = threads.submit(foldpar.run_folds, train, LARGE, cv=3, executor=executor)
        for n_starts in range(1, 6):
            wait_until(lambda n=n_starts: notes(tmp_path / "log").count("0") == n)
            wait_until(lambda n=n_starts: len(client.get_events(BEGUN)) >= n)
            leaving, worker = worker, client.sync(new_worker)
            client.sync(leaving.close_gracefully)  # as --lifetime does
        (failure,) = running.result(timeout=60).failures
        client.sync(worker.close)
    assert sorted(notes(tmp_path / "log")) == [*"00000", "1", "2"]
    assert "lost 5 times" in failure.message
    assert "lifetime" in failure.message
    assert capsys.readouterr().err.count("A running fit was lost") == 5


def test_a_worker_that_leaves_during_the_upload():
    with in_this_process(2) as client:
        scheduler, left = client.cluster.scheduler, []

        async def slow_upload(data, workers, **options):
            if not left:
                left.extend(workers)
                await scheduler.retire_workers(left, close_workers=True, stimulus_id="test")
            return await scheduler.scatter(data, workers, **options)

        scheduler.handlers["scatter"] = slow_upload
        assert foldpar.run_folds(lambda fold: 1, LARGE + 1, executor=client).mean == 1
        assert left


def test_a_busy_scheduler_is_waited_for(monkeypatch, capsys):
    def keep_busy(fold):
        if fold.index == 0:
            client.cluster.scheduler.loop.add_callback(time.sleep, 2)

    monkeypatch.setattr(dask_cluster, "_BUSY_SECONDS", 0.5)
    with in_this_process(1) as client:
        executor = foldpar.Executor(client.scheduler.address, on_fold=keep_busy)
        assert foldpar.run_folds(lambda f: time.sleep(0.4) or 1, ROWS, cv=3, executor=executor).mean
    assert "Waiting for the scheduler" in capsys.readouterr().err


def test_the_time_limit_holds_when_the_worker_that_has_the_data_is_frozen(tmp_path):
    def train(fold):
        with contextlib.suppress(FileExistsError):
            (tmp_path / "once").touch(exist_ok=False)
            os.kill(os.getppid(), signal.SIGSTOP)
        return 1

    with CommandLineCluster(tmp_path) as cluster:
        cluster.add_worker(), cluster.add_worker()
        with Client(cluster.address, set_as_default=False) as client:
            client.wait_for_workers(2)
            executor = foldpar.Executor(client, fold_timeout=1, n_jobs=1)
            assert foldpar.run_folds(train, LARGE, executor=executor).mean == 1


def test_large_results_pass_once_through_a_small_worker(tmp_path):
    def train(fold):
        fold.keep(weights=np.random.default_rng(fold.index).bytes(2**27))
        return 1

    with CommandLineCluster(tmp_path) as cluster:
        worker = psutil.Process(
            cluster.add_worker("--nthreads", "2", "--memory-limit", "400MB").pid
        )
        result = foldpar.run_folds(train, ROWS, cv=3, executor=cluster.address)
        (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
    assert [len(each.kept["weights"]) for each in result.folds] == [2**27] * 3
    assert int(peak) * 1024 < 0.7 * 400e6


def test_a_gateways_cluster_object(client):
    gateway = SimpleNamespace(scheduler_address=client.scheduler.address, loop=None, security=None)
    assert_array_equal(noisy_scores(gateway), noisy_scores("serial"))


@pytest.mark.parametrize("blow", ["SIGKILL", "SIGSTOP"])
def test_a_lost_scheduler_is_an_error(tmp_path, monkeypatch, blow):
    with ThreadPoolExecutor() as threads, CommandLineCluster(tmp_path) as cluster:
        cluster.add_worker()
        model = Scripted(log=tmp_path / "log", seconds=600)
        running = threads.submit(
            foldpar.cross_validate, model, ROWS, TARGETS, executor=cluster.address
        )
        wait_until(lambda: notes(tmp_path / "log"))
        monkeypatch.setattr(dask_cluster, "_SILENCE_SECONDS", 1)
        cluster.scheduler.send_signal(getattr(signal, blow))
        with pytest.raises(ConnectionError, match="Lost the scheduler"):
            running.result(timeout=30)


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(dask_clients, "_CONNECT_SECONDS", 1)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(ConnectionError, match=f"{address} did not answer"):
            noisy_scores(address)


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("import sys; sys.modules['foldpar'] = None", r"cannot import foldpar.*Install"),
        ("import sklearn; sklearn.__version__ = '0.1'", r"has scikit-learn 0\.1, but.*Install"),
        ("import platform; platform.python_version = lambda: '3.2.1'", r"has Python 3\.2, but"),
    ],
    ids=["foldpar", "sklearn", "python"],
)
def test_a_worker_that_differs_is_named_with_the_fix(tmp_path, sabotage, message):
    (tmp_path / "sabotage.py").write_text(sabotage)
    with CommandLineCluster(tmp_path) as cluster:
        worker = cluster.add_worker("--preload", "sabotage.py")
        with pytest.raises(RuntimeError, match=message):
            noisy_scores(cluster.address)
        assert worker.poll() is None


def test_devices_follow_the_workers_gpu_resources(tmp_path, client):
    def hold(fold):
        path = tmp_path / f"gpu{os.environ['CUDA_VISIBLE_DEVICES']}"
        path.touch(exist_ok=False)
        time.sleep(0.2)
        path.unlink()
        return int(path.name[3:])

    with pytest.raises(ValueError, match="GPU=1"):
        foldpar.run_folds(hold, ROWS, executor=foldpar.Executor(client, devices=[0]))
    with CommandLineCluster(tmp_path) as cluster:
        options = ("--nthreads", "4", "--resources", "GPU=2")
        cluster.add_worker(*options, env={"CUDA_VISIBLE_DEVICES": "25,27"})
        executor = foldpar.Executor(cluster.address, devices=[0, 1], progress=False)
        assert set(foldpar.run_folds(hold, ROWS, cv=6, executor=executor)["test_score"]) == {25, 27}


def tasks_on(client):
    return client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))


@pytest.mark.parametrize("step", ["_gather_remote", "_scatter"])
def test_a_call_broken_off_in_a_transfer_leaves_the_client_sound(client, monkeypatch, step):
    under_way, arrived, poll = threading.Event(), threading.Event(), DaskBackend.poll

    async def slowly(*arguments, **options):
        under_way.set()
        await asyncio.sleep(0.5)
        result = await transfer(*arguments, **options)
        arrived.set()
        return result

    def interrupted(backend, timeout):
        if under_way.is_set():
            raise KeyboardInterrupt
        return poll(backend, timeout)

    with Client(client.scheduler.address, set_as_default=False) as own:
        transfer, executor = getattr(own, step), foldpar.Executor(own, fold_timeout=60)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(own, step, slowly)
            patch.setattr(DaskBackend, "poll", interrupted)
            foldpar.run_folds(lambda fold: 1, LARGE + np.random.rand(), executor=executor)
        assert arrived.wait(30)
        assert own.submit(abs, -1).result(timeout=30) == 1
        assert foldpar.run_folds(lambda fold: 1, ROWS, executor=executor).mean == 1
        wait_until(lambda: not tasks_on(own))


def test_a_request_that_dask_cancels_is_an_error_and_no_hang(client, monkeypatch):
    async def cancelled(*_):
        raise asyncio.CancelledError

    monkeypatch.setattr(client, "_gather", cancelled)
    with pytest.raises(ConnectionError, match="new Client"):
        foldpar.run_folds(lambda fold: 1, ROWS, executor=foldpar.Executor(client, fold_timeout=60))


def bytes_received(client):
    def between_workers(dask_worker):
        return sum(each["total"] for each in dask_worker.transfer_incoming_log)

    return sum(client.run(between_workers).values())


def test_data_moves_once_to_each_worker_and_nothing_is_left(client, monkeypatch):
    scattered, scatter = [], client.scatter
    monkeypatch.setattr(client, "scatter", lambda *a, **k: scattered.append(1) or scatter(*a, **k))
    X, before = LARGE + np.random.rand(), bytes_received(client)
    for _ in range(2):
        result = foldpar.cross_validate(
            Scripted(seconds=0.005), X, X[:, 0], cv=200, executor=client
        )
    assert "on 2 workers" in result.run.where
    assert len(scattered) == 1
    assert bytes_received(client) - before < 1.1 * X.nbytes
    wait_until(lambda: not tasks_on(client))
    X[0] = 0
    assert foldpar.run_folds(lambda f: f.X_test[0, 0], X, executor=client)["test_score"][0] == 0


def test_two_clients_do_not_collide(client):
    def run(number):
        return foldpar.run_folds(lambda fold: number, LARGE, executor=client.scheduler.address).mean

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(run, [1, 2])) == [1, 2]


@pytest.mark.parametrize("kind", ["future", "delayed", "array", "frame"])
def test_data_that_is_on_the_cluster_stays_there(client, diabetes, kind, tmp_path):
    import dask.dataframe

    X, y = diabetes
    caller = os.getpid()

    def load():
        assert os.getpid() != caller
        return X

    lazy = dask.array.from_delayed(dask.delayed(load)(), X.shape, float)
    remote = {
        "future": lambda: client.submit(load),
        "delayed": dask.delayed(load),
        "array": lambda: lazy,
        "frame": lambda: dask.dataframe.from_dask_array(lazy),
    }[kind]()
    executor = foldpar.Executor(client, checkpoint=tmp_path, random_state=0, progress=False)
    search = foldpar.GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, executor=executor)
    expected = ms.GridSearchCV(Ridge(), {"alpha": [0.1, 1]}).fit(X, y)
    assert search.fit(remote, dask.array.from_array(y)).best_score_ == pytest.approx(
        expected.best_score_
    )
    assert_allclose(search.best_estimator_.coef_, expected.best_estimator_.coef_)
    assert search.fit(remote, y).result().run.n_reused == 10


def test_y_may_be_a_future_of_another_client(client):
    y, address = client.submit(np.arange, 20.0), client.scheduler.address
    assert foldpar.run_folds(lambda f: f.y_test.mean(), ROWS, y, executor=address).mean == 9.5


def test_tls():
    options = {"protocol": "tls://", "security": Security.temporary(), "processes": False}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options, **LOOPBACK) as cluster:
        assert cluster.scheduler_address.startswith("tls://")
        assert_array_equal(noisy_scores(cluster), noisy_scores("serial"))


def test_tls_from_dasks_configuration(tmp_path):
    security = Security.temporary()
    (pem := tmp_path / "cluster.pem").write_text(security.tls_ca_file + security.tls_client_key)
    settings = {"ca-file": str(pem), "client.cert": str(pem)}
    options = {"protocol": "tls://", "security": security, "processes": False}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=1, **options, **LOOPBACK))
        stack.enter_context(
            dask.config.set({f"distributed.comm.tls.{k}": v for k, v in settings.items()})
        )
        assert_array_equal(noisy_scores(cluster.scheduler_address), noisy_scores("serial"))


def test_an_adaptive_cluster_grows_from_nothing():
    with LocalCluster(n_workers=0, processes=False, protocol="tcp://", **LOOPBACK) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        assert_array_equal(noisy_scores(cluster), noisy_scores("serial"))


def test_a_private_cluster_listens_on_loopback_and_goes_away():
    def listening():
        return {
            each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"
        }

    before, during = listening(), set()
    executor = foldpar.Executor("dask", on_fold=lambda fold: during.update(listening()))
    assert (
        "private Dask cluster"
        in foldpar.run_folds(lambda fold: 0, ROWS, executor=executor).run.where
    )
    assert {address.ip for address in during - before} == {"127.0.0.1"}
    assert listening() == before
