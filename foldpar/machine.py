"""What this machine can give, within the limits of a container or a batch job."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import joblib
import psutil

from foldpar.system import system

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_UNLIMITED = 2**60  # cgroup v1 has a huge number for it


def cores() -> int:
    """Cores that this process may use."""
    allocated = map(_number_in, ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"))
    return min(filter(None, [int(joblib.cpu_count()), *allocated, *_cpu_quotas()]))


def free_memory() -> int:
    """Bytes that can still be taken."""
    free, limits = psutil.virtual_memory().available, _memory_limits()
    for group, limit in limits:
        words = (group / "memory.stat").read_text().split()
        used = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        names = ("anon", "shmem") if "anon" in used else ("total_rss", "total_shmem")
        free = min(free, limit - sum(used.get(name, 0) for name in names))
    allocated = _slurms_memory()
    if allocated and all(limit > allocated for _, limit in limits):  # no cgroup enforces it
        free = min(free, allocated - _memory_of_own_processes())
    return max(int(free), 0)


def private_memory(process: psutil.Process) -> int:
    try:
        return system.private_memory(process)
    except psutil.Error:
        return 0


def _number_in(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _slurms_memory() -> int:
    by_cpus = _number_in("SLURM_MEM_PER_CPU") * max(_number_in("SLURM_CPUS_ON_NODE"), 1)
    return (_number_in("SLURM_MEM_PER_NODE") or by_cpus) * 2**20


def _memory_of_own_processes() -> int:
    own = psutil.Process()
    return sum(map(private_memory, [own, *own.children(recursive=True)]))


def _own_cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those around it, under cgroup v1 or v2."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                root = _CGROUPS / controller if controllers else _CGROUPS
                yield from (root / each for each in (own, *own.parents))


@functools.cache
def _memory_limits() -> list[tuple[Path, int]]:
    limits = []
    for group in _own_cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append((group, int((group / name).read_text())))
    return [(group, limit) for group, limit in limits if limit < _UNLIMITED]


@functools.cache
def _cpu_quotas() -> list[int]:
    """joblib reads only the outermost."""
    quotas = []
    for group in _own_cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                quotas.append(max(math.ceil(quota / period), 0))
    return quotas
