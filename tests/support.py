"""Estimators and process helpers that several test files use."""

import contextlib
import ctypes
import faulthandler
import importlib.util
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from sklearn.base import BaseEstimator, RegressorMixin

ROWS = np.arange(40.0).reshape(20, 2)
TARGETS = np.arange(20.0)
needs_deep_learning = pytest.mark.skipif(
    not os.environ.get("CI") and not all(map(importlib.util.find_spec, ("keras", "torch"))),
    reason="needs the test-deep extra",
)
ON_WINDOWS = os.name == "nt"
needs_posix = pytest.mark.skipif(ON_WINDOWS, reason="needs fork, signals or a POSIX shell")
scripts = []  # those that the current test has started


class Scripted(RegressorMixin, BaseEstimator):
    """Scores `value`. On the fold that lacks row `at` (or on all) it first does `act`."""

    def __init__(self, value=0.0, act=None, at=None, log=None, seconds=0.0):
        self.value, self.act, self.at, self.log, self.seconds = value, act, at, log, seconds

    def fit(self, X, y):
        if self.log:
            note(self.log, f"{self.value} {self.act} {os.getpid()}")
        time.sleep(self.seconds)
        if self.act and (self.at is None or 2 * self.at not in X[:, 0]):
            perform(self.act)
        self.noise_ = np.random.rand()
        return self

    def predict(self, X):
        return np.full(len(X), self.noise_)

    def score(self, X, y):
        return self.value


def perform(act):
    if act == "raise":
        raise ArithmeticError("the fit went wrong")
    if act == "segfault":
        faulthandler._sigsegv()
    if act == "kill":
        psutil.Process().kill()
    if act == "exit":
        os._exit(3)
    if act == "block":
        # Native code that holds the GIL.
        ctypes.PyDLL("kernel32").Sleep(600_000) if ON_WINDOWS else ctypes.PyDLL(None).sleep(600)


def library(name):
    """Some do not load under Wine, or beside the newest scikit-learn."""
    return pytest.importorskip(name, exc_type=ImportError)


def polars():
    return library("polars")


def as_in_a_new_process():
    np.random.set_bit_generator(np.random.MT19937())


def note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def notes(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def address_of(backend):
    return backend if isinstance(backend, str) else backend.scheduler.address


def start_script(folder, source, *arguments, env=None):
    path = Path(folder, "script.py")
    path.write_text(textwrap.dedent(source), "utf-8")
    return start_process([sys.executable, path, *arguments], folder, env)


def start_process(command, folder, env=None):
    script = subprocess.Popen(
        list(map(str, command)),
        cwd=folder,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    scripts.append(script)
    return script


def run_script(folder, source, *arguments, env=None):
    out, err = (script := start_script(folder, source, *arguments, env=env)).communicate()
    assert script.returncode == 0, err
    return out, err


class CommandLineCluster:
    """`dask scheduler` and `dask worker`, in a folder from which no test module imports."""

    def __init__(self, folder, *options, protocol="tcp"):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.address = f"{protocol}://127.0.0.1:{port}"
        self._folder, self._options, self._processes = folder, options, []
        # Short, since a data loader's socket goes there, and its path may have 107 bytes.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.scheduler = self._start(
            "scheduler", "--port", str(port), "--protocol", protocol, "--no-dashboard"
        )

    def add_worker(self, *options, env=None):
        options = options if "--nthreads" in options else (*options, "--nthreads", "1")
        return self._start(
            "worker", self.address, "--no-nanny", "--no-dashboard", *options, env=env
        )

    def _start(self, *arguments, env=None):
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *loopback, *self._options],
            cwd=self._folder,
            env=os.environ | {"TMPDIR": self._scratch.name} | (env or {}),
            stderr=subprocess.DEVNULL,
        )
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            process.wait()
        self._scratch.cleanup()


def write_files(folder, texts):
    for name, text in texts.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(textwrap.dedent(text), "utf-8")
    return folder
