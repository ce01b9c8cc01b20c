"""Start a one-node SLURM on loopback, and run the recipe of docs/clusters.md on it.

Run it as root, with Debian's `slurmctld slurmd slurm-client munge` and with dask-jobqueue:

    python tests/slurm/check_recipe.py

All that it starts lives in a temporary folder, and ends with it.
"""

import contextlib
import gc
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import foldpar

PAGE = Path(__file__).parents[2] / "docs/clusters.md"
CONFIGURATION = """
ClusterName=foldpar
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)


@contextlib.contextmanager
def slurm(folder):
    ports = [free_port(), free_port()]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, ports=ports))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    files = (f"--{each}-file={folder}/munge.{each}" for each in ("key", "log", "pid", "seed"))
    munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
    with contextlib.ExitStack() as stack:
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D", "-N", "localhost"]):
            daemon = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
            stack.callback(daemon.terminate)
            wait_until((folder / "munge.socket").exists)
        stack.callback(wait_until, lambda: not output_of("squeue", "--noheader"))
        stack.callback(output_of, "scancel", "--partition", "main")
        wait_until(lambda: output_of("sinfo", "--noheader", "--format=%t") == "idle")
        yield


@contextlib.contextmanager
def recipe(lifetime):
    """The page's own code, at the size of this node."""
    (source,) = re.findall(r"```py\n(from dask_jobqueue.*?)```", PAGE.read_text(), re.DOTALL)
    changes = {"cores=16": "cores=1", "64GB": "2GB", "235m": lifetime, "jobs=10": "jobs=2"}
    changes["    processes=1,"] = '    processes=1, interface="lo",'
    for old, new in changes.items():
        assert old in source, old
        source = source.replace(old, new)
    names = {"foldpar": foldpar}
    exec(source, names)
    with names["cluster"]:
        yield names["executor"]


def survives_scancel_and_resumes():
    def train(fold):
        with contextlib.suppress(FileExistsError):
            if fold.index == 2:
                Path("cancelled").touch(exist_ok=False)
                subprocess.run(["scancel", os.environ["SLURM_JOB_ID"]], check=True)
                time.sleep(600)
        time.sleep(2)
        return fold.X_test.sum()

    X = np.arange(60.0)
    with recipe("10m") as executor:
        first, again = (foldpar.run_folds(train, X, cv=6, executor=executor) for _ in range(2))
    assert list(first["test_score"]) == list(X.reshape(6, -1).sum(axis=1))
    assert Path("cancelled").exists()
    assert again.run.n_reused == 6


def gives_up_only_the_fit_that_outlasts_the_lifetime():
    with recipe("12s") as executor, warnings.catch_warnings(action="ignore"):
        result = foldpar.run_folds(
            lambda fold: time.sleep(0.1 if fold.index else 600) or 1,
            range(8),
            cv=4,
            executor=executor,
        )
    (failure,) = result.failures
    assert failure.fold == 0
    assert "lost 5 times" in failure.message
    assert "lifetime" in failure.message


def keeps_to_its_allocation():
    script = "import foldpar; print(foldpar.run_folds(lambda f: 1, range(9)).run.where)"
    command = f'{sys.executable} -c "{script}"'
    output_of("sbatch", "--wait", "-c", "1", "--output", "where.txt", "--wrap", command)
    assert Path("where.txt").read_text() == "on 1 local worker\n"


if __name__ == "__main__":
    checks = [
        keeps_to_its_allocation,
        survives_scancel_and_resumes,
        gives_up_only_the_fit_that_outlasts_the_lifetime,
    ]
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name), slurm(Path(name)):
        for check in checks:
            check()
            print("ok:", check.__name__.replace("_", " "), flush=True)
        gc.collect()  # a cluster deletes its certificates then, and needs the folder for that
