"""Reports and saves: what they cost, and that a search survives killed workers and callers."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from distributed import Client

import foldpar
from common import main, show, target

SEARCH = """
import json, sys, torch, foldpar
from networks import Training, data, settings

def train(fold):
    rows = fold.X_train, fold.y_train, fold.X_test, fold.y_test
    training, path = Training("convolution", fold.params, fold.seed, *rows), fold.dir / "state.pt"
    parts = training.network, training.optimiser
    for part, state in zip(parts, torch.load(path) if path.exists() else ()):
        part.load_state_dict(state)
    for epoch in range(len(fold.history), 10):
        with open(LOG, "a") as file:
            print(fold.params["rate"], fold.index, epoch, file=file)
        fold.report(accuracy=training.epoch(epoch))
        torch.save([part.state_dict() for part in parts], path)
        fold.save()
    return fold.history[-1]["accuracy"]

address, folder = sys.argv[1:]
LOG = f"{folder}/epochs"
grid = [{name: [value] for name, value in each.items()} for each in settings(0)]
executor = foldpar.Executor(address, checkpoint=f"{folder}/runs", random_state=0)
search = foldpar.search_folds(train, grid, *data("convolution"), executor=executor)
print(json.dumps([[fold.history for fold in search.result(i).folds] for i in range(10)]))
"""
ROWS = np.eye(4)


def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return Client(n_workers=2, threads_per_worker=1, set_as_default=False, **options)


def start_search(address, folder):
    command = [sys.executable, "-c", SEARCH, address, folder]
    return subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE)


def kills():
    """Each worker's nanny starts another, with an empty directory."""
    with (
        cluster() as client,
        tempfile.TemporaryDirectory() as a,
        tempfile.TemporaryDirectory() as b,
    ):
        unbroken = json.load(start_search("local", a).stdout)
        caller, log, most = start_search(client.scheduler.address, b), Path(b, "epochs"), 0
        log.touch()
        for n_epochs, victims in [(65, 1), (155, "caller"), (245, 2), (335, "caller"), (425, 1)]:
            while len(log.read_text().splitlines()) < n_epochs:
                assert caller.poll() is None
                time.sleep(0.01)
            most += 1 if victims == 1 else 2
            if victims == "caller":
                caller.kill()
                caller = start_search(client.scheduler.address, b)
            else:
                for process in list(client.run(os.getpid).values())[:victims]:
                    os.kill(process, signal.SIGKILL)
        assert json.load(caller.stdout) == unbroken, "the histories differ"
        repeats = Counter(log.read_text().splitlines())
    n_repeated = repeats.total() - len(repeats)
    print(f"Of {len(repeats)} epochs, {n_repeated} ran again; {most} running folds were killed.")
    target("epochs repeated for each killed fold", n_repeated / most, at_most=1)


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def on_each_backend(train, *, checkpoint):
    with cluster() as client:
        for name, backend in {"serial": "serial", "local": "local", "Dask": client}.items():
            foldpar.run_folds(lambda fold: 0, ROWS, cv=2, executor=backend)
            with tempfile.TemporaryDirectory() as folder:
                executor = foldpar.Executor(backend, checkpoint=folder if checkpoint else None)
                yield name, foldpar.run_folds(train(name), ROWS, cv=2, only=[0], executor=executor)


def reports():
    def train(fold):
        seconds = [timed(lambda: fold.report(loss=0.5, accuracy=0.5)) for _ in range(100_000)]
        return {"mean": np.mean(seconds), "slow": np.quantile(seconds, 0.99)}

    rows = []
    for name, result in on_each_backend(lambda _: train, checkpoint=True):
        mean, slow = (1000 * each for each in result.folds[0].scores.values())
        assert len(result.folds[0].history) == 100_000
        rows.append([name, f"{mean:.3f}", f"{slow:.3f}", f"{result.run.wall_seconds:.1f}"])
        target(f"ms a report, {name}", mean, at_most=1)
    show("100,000 reports, with a checkpoint", ["", "mean ms", "99th centile", "call s"], rows)


def large():
    def train(fold, may_crash):
        if fold.attempt:
            seconds = timed(lambda: fold.dir)
            assert (fold.dir / "weights").stat().st_size == 2**30
            return fold.history[0] | {"restore": seconds}
        with open(fold.dir / "weights", "wb") as file:
            for _ in range(64):
                file.write(np.random.default_rng().bytes(2**24))
        seconds = {"first": timed(fold.save)}
        (fold.dir / "epoch").write_text("1")
        fold.report(**(seconds := seconds | {"second": timed(fold.save)}))
        fold.save()
        return os._exit(1) if may_crash else seconds | {"restore": np.nan}

    rows = []
    for name, result in on_each_backend(
        lambda n: lambda f: train(f, n != "serial"), checkpoint=True
    ):
        seconds = result.folds[0].scores
        rows.append([name, *(f"{each:.2f}" for each in seconds.values())])
        target(
            f"a small change over 1 GB, {name}", seconds["second"] / seconds["first"], at_most=0.1
        )
    show("Seconds for 1 GB", ["", "first save", "a small change", "restoring"], rows)


if __name__ == "__main__":
    main(reports, large, kills)
