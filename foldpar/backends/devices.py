"""Give each running fold a GPU of its own."""

from __future__ import annotations

import socket
import sys
from collections.abc import Sequence

from foldpar import machine
from foldpar.transport.parcel import Cargo

_GPU_LIBRARIES = {"cuml", "cupy", "jax", "keras", "lightning", "skorch", "tensorflow", "torch"}
_GPU_LIBRARIES |= {"flax", "pytorch_lightning", "scikeras", "tf_keras", "transformers"}


class GpuPolicy:
    """Whether batches need GPUs: as the user said, else as long as they seem to use one."""

    def __init__(self, devices: Sequence[int] | None) -> None:
        self.devices = devices
        self._suspected = False
        self._uses_gpu: bool | None = None

    def notice(self, cargo: Sequence[Cargo]) -> None:
        for each in cargo:
            names = each.parcel.label.libraries
            self._suspected |= each.asks_for_gpu or not _GPU_LIBRARIES.isdisjoint(names)

    def learn(self, used_gpu: bool | None) -> None:
        if used_gpu is not None:
            self._uses_gpu = self._uses_gpu or used_gpu

    @property
    def is_active(self) -> bool:
        return self.devices is not None or (self._suspected and self._uses_gpu is not False)


def choose(devices: Sequence[int] | None) -> list[str]:
    """The GPUs that `devices` means, counting within those that are visible."""
    visible = machine.gpus()
    if devices is None:
        return visible
    if not visible and not machine.gpus_are_listed():
        return [str(device) for device in devices]
    if max(devices, default=-1) >= len(visible):
        raise ValueError(
            f"devices={list(devices)} counts from 0 within the visible GPUs, and only these are "
            f"visible (see CUDA_VISIBLE_DEVICES): {visible}."
        )
    return [visible[device] for device in devices]


class Claim:
    """One GPU, held against every other foldpar process on this machine until it is released."""

    def __init__(self, gpu: str) -> None:
        self.gpu = gpu
        # A name that the kernel frees however its holder dies. Nothing can connect to it.
        self._name = socket.socket(socket.AF_UNIX)
        try:
            self._name.bind(f"\0foldpar-gpu-{gpu}")
        except OSError:
            self.release()
            raise

    @classmethod
    def any_of(cls, gpus: Sequence[str]) -> Claim | None:
        for gpu in gpus:
            try:
                return cls(gpu)
            except OSError:
                continue
        return None

    def release(self) -> None:
        self._name.close()


def may_have_used_gpu() -> bool:
    """Asked in a worker. Only PyTorch can say that it did not."""
    if not {"cupy", "jax", "lightgbm", "tensorflow", "xgboost"}.isdisjoint(sys.modules):
        return True
    return "torch" not in sys.modules or bool(sys.modules["torch"].cuda.is_initialized())
