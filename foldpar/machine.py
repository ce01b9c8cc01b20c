"""What this machine can give: cores, memory and GPUs."""

import contextlib
import functools
import os
import shutil
import subprocess
from pathlib import Path

import joblib
import psutil


def cores() -> int:
    """Cores that this process may use."""
    return int(joblib.cpu_count())


def free_memory() -> int:
    """Bytes that can still be taken, within a container's or a batch job's limit."""
    free = psutil.virtual_memory().available
    for group, limit in _memory_limits():
        words = (group / "memory.stat").read_text().split()
        used = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        free = min(free, limit - used["anon"] - used["shmem"])
    return max(int(free), 0)


@functools.cache
def _memory_limits() -> list[tuple[Path, int]]:
    limits = []
    with contextlib.suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        for group in (own, *own.parents):
            folder = "/sys/fs/cgroup" / group
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                limits.append((folder, int((folder / "memory.max").read_text())))
    return limits


def gpus() -> list[str]:
    """The visible GPUs, as `CUDA_VISIBLE_DEVICES` would name them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        return [name.strip() for name in visible.split(",") if name.strip() not in ("", "-1")]
    return _installed_gpus()


def gpus_are_listed() -> bool:
    """Whether an empty answer from `gpus` is certain."""
    return "CUDA_VISIBLE_DEVICES" in os.environ


@functools.cache
def _installed_gpus() -> list[str]:
    if shutil.which("nvidia-smi") is None:
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return [str(index) for index in range(sum(row[:4] == "GPU " for row in listing.splitlines()))]


def all_cores() -> int:
    """Cores that all workers together may use; `cores` gives a worker only its own share."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
