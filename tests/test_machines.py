"""Limits of containers and batch jobs, GPUs, and open files. The machines are simulated."""

import errno
import os
import socket

import joblib
import psutil
import pytest

import foldpar
from foldpar import machine
from support import ROWS, needs_posix, run_script, write_files

GIB = 2**30


@pytest.fixture
def large_machine(monkeypatch, tmp_path):
    """96 cores and 1 TB. Returns a function that gives it cgroups."""
    monkeypatch.setattr(joblib, "cpu_count", lambda: 96)
    memory = psutil.virtual_memory()._replace(available=1024 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "own")
    for name in ("_memory_limits", "_cpu_quotas"):
        monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)
    return lambda files: write_files(tmp_path, files)


@pytest.mark.parametrize(
    "files",
    [
        {
            "own": "0::/job/step\n",
            "job/memory.max": str(4 * GIB),
            "job/memory.stat": f"anon {GIB}\nfile {GIB}\nshmem 0",
            "job/cpu.max": "250000 100000",
            "job/step/memory.max": "max",
            "job/step/cpu.max": "max 100000",
        },
        {
            "own": "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n1:name=systemd:/\n",
            "memory/job/memory.limit_in_bytes": str(4 * GIB),
            "memory/job/memory.stat": f"rss 0\ntotal_rss {GIB}\ntotal_shmem 0",
            "memory/job/step/memory.limit_in_bytes": str(2**63 - 4096),
            "cpu/job/cpu.cfs_quota_us": "250000",
            "cpu/job/cpu.cfs_period_us": "100000",
            "cpu/job/step/cpu.cfs_quota_us": "-1",
            "cpu/job/step/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroups_limit_cores_and_memory(large_machine, files):
    assert (machine.cores(), machine.free_memory()) == (96, 1024 * GIB)
    large_machine(files)
    assert (machine.cores(), machine.free_memory()) == (3, 3 * GIB)


def test_slurms_allocation_holds_where_nothing_enforces_it(large_machine, monkeypatch):
    for name, value in {"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "8192"}.items():
        monkeypatch.setenv(name, value)
    assert machine.cores() == 4
    assert 24 * GIB < machine.free_memory() < 32 * GIB
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert "on 1 local worker" in foldpar.run_folds(lambda f: 0, ROWS, executor="local").run.where


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Makes `nvidia-smi -L` list these lines."""

    def install(*lines):
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        script = "#!/bin/sh\n" + "".join(f"echo '{each}'\n" for each in lines)
        batch = "".join(f"@echo {each}\n" for each in lines)
        write_files(folder, {"nvidia-smi": script, "nvidia-smi.bat": batch})
        (folder / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return install


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (None, ["0", "MIG-c", "MIG-d"]),
        ("1,GPU-a", ["1", "GPU-a"]),
        ("MIG-d", ["MIG-d"]),
        ("0,-1,1", ["0"]),
        ("0,7,1", ["0"]),
        ("NoDevFiles", []),
    ],
)
def test_the_visible_gpus_are_those_that_cuda_sees(gpus, monkeypatch, given, expected):
    from foldpar.backends.process.gpus import visible_gpus

    instances = (f"  MIG 1g.5gb Device {n}: (UUID: MIG-{name})" for n, name in enumerate("cd"))
    gpus("GPU 0: H100 (UUID: GPU-a1)", "GPU 1: A100 (UUID: GPU-b1)", *instances)
    if given:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", given)
    assert visible_gpus() == expected


@pytest.mark.parametrize("has_abstract_sockets", [True, False])
def test_a_gpu_is_held_by_its_uuid(gpus, monkeypatch, tmp_path, has_abstract_sockets):
    from foldpar.backends.process.gpus import Claim

    def refuse(*_):
        raise FileNotFoundError(errno.ENOENT, "No such file or directory")

    if not has_abstract_sockets:
        monkeypatch.setattr(socket.socket, "bind", refuse)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    first, second = (f"GPU-{os.getpid()}-{each}" for each in "ab")
    gpus(f"GPU 0: H100 (UUID: {first})")
    held = Claim.any_of(["0"])
    assert Claim.any_of([first]) is None
    gpus(f"GPU 0: H100 (UUID: {second})")  # as another job on the node sees it
    Claim.any_of(["0"]).release()
    held.release()
    Claim.any_of([first]).release()


def test_a_gpu_that_does_not_exist_is_refused(gpus):
    gpus("GPU 0: H100 (UUID: GPU-a)")
    with pytest.raises(ValueError, match=r"devices=\[1\].*only these are visible"):
        foldpar.run_folds(lambda fold: 0, ROWS, executor=foldpar.Executor(devices=[1]))


@pytest.mark.slow
@needs_posix
def test_workers_and_outer_folds_keep_within_the_limit_on_open_files(tmp_path):
    source = """
        import resource, time
        import numpy as np, psutil
        from sklearn.dummy import DummyRegressor
        from sklearn.model_selection import LeaveOneOut
        import foldpar

        def with_workers(count):
            executor = foldpar.Executor("local", n_jobs=count)
            train = lambda fold: time.sleep(0.3) or 1
            result = foldpar.run_folds(train, X, cv=count, executor=executor)
            return result.run.where, psutil.Process().num_fds()

        X = np.arange(150.0)[:, None]
        resource.setrlimit(resource.RLIMIT_NOFILE, (20, 128))
        (_, few), (where, many) = with_workers(2), with_workers(6)
        search = foldpar.GridSearchCV(DummyRegressor(), {"strategy": ["mean"]}, cv=2)
        options = {"cv": LeaveOneOut(), "scoring": "neg_max_error", "executor": "local"}
        print(where, (many - few) // 4, len(foldpar.cross_val_score(search, X, X[:, 0], **options)))
    """
    assert run_script(tmp_path, source)[0] == "on 6 local workers 3 150\n"
