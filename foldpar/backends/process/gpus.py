"""This machine's GPUs: which are visible, and how one is held against other processes."""

from __future__ import annotations

import functools
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence

from foldpar.system import system

_NAME = re.compile(r"\d+|(GPU|MIG)-\S+")


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` would name them. Like CUDA, it stops at a name that is no GPU's."""
    installed, given = _installed(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if given is None:
        whole = enumerate(installed or [])
        return [name for index, (_, *instances) in whole for name in instances or [str(index)]]

    def exists(name: str) -> bool:
        return bool(_NAME.fullmatch(name)) and (installed is None or _uuid_of(name) is not None)

    return list(itertools.takewhile(exists, map(str.strip, given.split(","))))


@functools.cache
def _listing(program: str) -> str:
    return subprocess.run([program, "-L"], capture_output=True, text=True).stdout


def _installed() -> list[list[str]] | None:
    """For each GPU its UUID, then those of its MIG instances. None if there is no way to know."""
    if (program := shutil.which("nvidia-smi")) is None:
        return None if system.HAS_CUDA else []
    blocks = re.split(r"^GPU \d+", _listing(program), flags=re.MULTILINE)[1:]
    return [re.findall(r"UUID: ([^)\s]+)", block) or [""] for block in blocks]


def _uuid_of(name: str) -> str | None:
    installed = _installed() or []
    if name.isdecimal():
        return installed[int(name)][0] if int(name) < len(installed) else None
    uuids = [each for gpu in installed for each in gpu]
    return next((each for each in uuids if each.startswith(name)), name if "/" in name else None)


def _lock_name(gpu: str) -> str:
    """A batch system numbers each job's GPUs from 0, so a number alone will not do."""
    allocation = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    name = _uuid_of(gpu) or (f"{gpu}-of-{allocation}" if allocation else gpu)
    return f"foldpar-gpu-{name.replace('/', '-')}"


class Claim:
    """One GPU, held against every other foldpar process on this machine until it is released.

    The kernel frees it however its holder dies.
    """

    def __init__(self, gpu: str, release: Callable[[], None]) -> None:
        self.gpu, self.release = gpu, release

    @classmethod
    def any_of(cls, gpus: Sequence[str]) -> Claim | None:
        for gpu in gpus:
            if release := system.lock(_lock_name(gpu)):
                return cls(gpu, release)
        return None
