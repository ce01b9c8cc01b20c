"""What differs between operating systems: the paths that Linux never takes, and mixed clusters."""

import os
import pickle
import subprocess
import sys
from os.path import join
from pathlib import Path, PurePosixPath

import pytest

from foldpar.project.importer import FOLDER_VARIABLE, Importer
from foldpar.project.sources import Source
from foldpar.transport.payload import Payload
from foldpar.transport.pickling import dump_result
from support import is_gone, notes, start_script, wait_until, write_files

# Loaded by the script and by every process that it starts.
LIKE_MACOS = """
    import collections, errno, fcntl, os, resource, signal, socket, psutil

    for module, names in [
        (os, ["memfd_create", "sched_setscheduler", "sched_getaffinity", "pidfd_open"]),
        (signal, ["SIGRTMIN", "SIGRTMAX"]),
        (fcntl, ["F_SETSIG"]),
    ]:
        for name in names:
            vars(module).pop(name, None)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))

    def bind(self, address, bind=socket.socket.bind):
        if isinstance(address, str) and address.startswith("\\0"):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        bind(self, address)

    def memory_info(self, read=psutil.Process.memory_info):
        return collections.namedtuple("Memory", "rss vms")(*read(self)[:2])

    socket.socket.bind, psutil.Process.memory_info = bind, memory_info
"""
SCRIPT = """
    import multiprocessing, os, pathlib, subprocess, time, warnings
    import numpy as np, foldpar
    from foldpar import machine
    from foldpar.backends.process import payload_file

    machine._MEMBERSHIP = payload_file._SHARED_MEMORY = pathlib.Path("/absent")
    multiprocessing.set_start_method("spawn")
    warnings.simplefilter("ignore")

    def train(fold):
        if fold.index == 1:
            os.kill(os.getpid(), 9)
        time.sleep(600 * (fold.index == 2))
        return float(os.environ["CUDA_VISIBLE_DEVICES"]) + fold.X_test.sum()

    def linger(fold):
        with open("log", "a") as log:
            print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, file=log)
        time.sleep(600)

    executor = foldpar.Executor(fold_timeout=1, retries=0, devices=[0])
    result = foldpar.run_folds(train, np.ones((300, 100)), cv=3, executor=executor)
    print(result.folds[0].score, *(each.message for each in result.failures), sep="; ", flush=True)
    foldpar.run_folds(linger, range(4), cv=2, executor=foldpar.Executor("local", n_jobs=1))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it switches off what only Linux has")
def test_without_what_macos_lacks(tmp_path):
    write_files(tmp_path, {"site/sitecustomize.py": LIKE_MACOS})
    variables = {"PYTHONPATH": str(tmp_path / "site"), "CUDA_VISIBLE_DEVICES": "0"}
    script = start_script(tmp_path, SCRIPT, env=variables | {"TMPDIR": str(tmp_path)})
    score, crash, timeout = script.stdout.readline().split("; ")
    assert (score, "SIGKILL" in crash, "time limit" in timeout) == ("10000.0", True, True)
    wait_until(lambda: notes(tmp_path / "log"))
    script.kill()
    wait_until(lambda: all(map(is_gone, notes(tmp_path / "log")[0].split())))


@pytest.mark.parametrize(
    ("root", "slash"), [("C:\\My work", "\\"), ("\\\\server\\share", "\\"), ("/absent/work", "/")]
)
def test_a_project_of_any_system_is_laid_out_on_a_worker(root, slash, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    importer, package = Importer(), slash.join([root, "pack"])
    module, table = (slash.join([package, each]) for each in ("__init__.py", "table.csv"))
    importer._make_files({"pack": Source(b"", module, (package,))}, {table: b"1"})
    copy = importer.local_path(table)
    assert Path(copy).read_bytes() == b"1"
    assert Path(copy).is_relative_to(tmp_path)
    assert Path(importer.local_path(module)).parent == Path(copy).parent
    assert importer.with_the_callers_paths(f'File "{copy}"') == f'File "{table}"'
    assert importer.local_path(table + "x") == table + "x"


def test_paths_and_the_functions_of_os_travel_by_names_that_every_system_has():
    things = [Path("a", "b"), Path.cwd(), PurePosixPath("c"), os.path, join, os.getcwd]
    for pickled in (Payload(things, "").frames[1], dump_result(things)):
        assert pickle.loads(pickled) == things
        names = (type(Path()).__name__, os.path.__name__, f"\x8c{chr(len(os.name))}{os.name}")
        assert not any(
            each.encode("latin-1") in pickled.replace(b"PurePosixPath", b"") for each in names
        )


def test_no_guard_is_needed_and_text_survives_any_console(tmp_path):
    source = """
        import foldpar

        def train(fold):
            print("\\u4e2d")
            return {"\\u00e9\\u4e2d": 1}

        print(len(foldpar.run_folds(train, range(4), cv=2, executor="local").folds))
    """
    script = start_script(tmp_path, source, env={"PYTHONIOENCODING": "cp437"})
    out, err = script.communicate()
    assert (out.count("\\u4e2d"), out[-2:], err) == (2, "2\n", "")


def test_a_script_with_windows_line_endings_is_found_on_a_shared_disk(client, tmp_path):
    lines = [
        "import sys, foldpar",
        "here = __file__[::-1]",
        "train = lambda fold: float(__file__[::-1] == here)",
        "print(foldpar.run_folds(train, range(5), executor=sys.argv[1]).mean)",
    ]
    (script := tmp_path / "script.py").write_bytes("\r\n".join(lines).encode())
    command = [sys.executable, script, client.scheduler.address]
    assert subprocess.check_output(command, text=True) == "1.0\n"
