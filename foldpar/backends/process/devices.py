"""Give each running fold a GPU of its own."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from foldpar.backends.process.gpus import visible_gpus
from foldpar.transport.payload import Payload

_GPU_LIBRARIES = {"cuml", "cupy", "jax", "keras", "lightning", "skorch", "tensorflow", "torch"}
_GPU_LIBRARIES |= {"flax", "pytorch_lightning", "scikeras", "tf_keras", "transformers"}


class GpuPolicy:
    """Whether batches need GPUs: as the user said, else as long as they seem to use one."""

    def __init__(self, devices: Sequence[int] | None) -> None:
        self.devices = devices
        self._suspected = False
        self._uses_gpu: bool | None = None

    def notice(self, payloads: Sequence[Payload]) -> None:
        for each in payloads:
            names = each.manifest.libraries
            self._suspected |= each.asks_for_gpu or not _GPU_LIBRARIES.isdisjoint(names)

    def learn(self, used_gpu: bool | None) -> None:
        if used_gpu is not None:
            self._uses_gpu = self._uses_gpu or used_gpu

    @property
    def is_active(self) -> bool:
        return self.devices is not None or (self._suspected and self._uses_gpu is not False)


def choose(devices: Sequence[int] | None) -> list[str]:
    """The GPUs that `devices` means, counting within those that are visible."""
    visible = visible_gpus()
    if devices is None:
        return visible
    if max(devices, default=-1) >= len(visible):
        raise ValueError(
            f"devices={list(devices)} counts from 0 within the visible GPUs, and only these are "
            f"visible (see CUDA_VISIBLE_DEVICES and `nvidia-smi -L`): {visible}."
        )
    return [visible[device] for device in devices]


def may_have_used_gpu() -> bool:
    """Asked in a worker. Only PyTorch can say that it did not."""
    if not {"catboost", "cupy", "jax", "lightgbm", "tensorflow", "xgboost"}.isdisjoint(sys.modules):
        return True
    return "torch" not in sys.modules or bool(sys.modules["torch"].cuda.is_initialized())
