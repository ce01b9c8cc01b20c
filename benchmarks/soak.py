"""1,000 fits on each backend, while workers are killed at random and the caller three times."""

import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import foldpar
from common import main, show, target
from foldpar.backends.protocol import WORKER_NAME
from foldpar.bench import sides
from foldpar.checkpoint.file import CheckpointFile

_LONGEST_SECONDS = 600


def train(fold):
    time.sleep(0.03)
    return fold.X_test.sum() * fold.params["setting"] + np.random.rand()


def search(backend, checkpoint=None):
    X = np.random.default_rng(0).random((1000, 500))
    executor = foldpar.Executor(
        backend, checkpoint=checkpoint, random_state=0, retries=5, progress=False
    )
    found = foldpar.search_folds(train, {"setting": range(100)}, X, cv=10, executor=executor)
    return [found.cv_results_[f"split{index}_test_score"].tolist() for index in range(10)]


def kill_a_worker(generator, client):
    """Only ever a process that this script has started, directly or not."""
    with contextlib.suppress(psutil.Error, IndexError):
        family = psutil.Process().children(recursive=True)
        victims = [each for each in family if WORKER_NAME in each.cmdline()]
        if client and generator.random() < 0.3:
            nodes = {nanny.pid for nanny in client.cluster.workers.values()}
            victims = [each for each in family if each.pid in nodes]
        generator.choice(victims).kill()
        return 1
    return 0


def survive(backend, client=None):
    generator, n_killed = random.Random(0), 0
    deadline = time.monotonic() + _LONGEST_SECONDS
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(CheckpointFile(Path(folder))) as file,
    ):
        for enough in (200, 450, 700, 1001):
            command = [sys.executable, __file__, "--caller", backend, folder]
            caller = subprocess.Popen(command, stdout=subprocess.PIPE)
            while caller.poll() is None and len(file.read("results")) < enough:
                time.sleep(generator.uniform(0.3, 1.5))
                n_killed += kill_a_worker(generator, client)
                if time.monotonic() > deadline:
                    break
            caller.kill()
        return json.loads(caller.communicate()[0]), n_killed


def soak():
    expected = search("serial")
    found = {"serial": survive("serial"), "local": survive("local")}
    with sides.dask_client() as client:
        found["Dask"] = survive(client.scheduler.address, client)
    show("Soak", ["backend", "workers killed"], [[k, str(n)] for k, (_, n) in found.items()])
    for name, (scores, _) in found.items():
        target(
            f"{name}: scores unlike the serial ones",
            np.sum(np.not_equal(scores, expected)),
            at_most=0,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--caller"]:
        print(json.dumps(search(*sys.argv[2:])))
    else:
        main(soak)
