"""Keras's private names. It must have been imported."""

import sys
from typing import Any

_SEEDS = ("global_random_seed", "global_seed_generator")
_GLOBALS = "keras.src.backend.common.global_state"


def keras_seeds() -> list[Any]:
    return [sys.modules[_GLOBALS].get_global_attribute(key) for key in _SEEDS]


def set_keras_seeds(values: list[Any]) -> None:
    for key, value in zip(_SEEDS, values, strict=True):
        sys.modules[_GLOBALS].set_global_attribute(key, value)


def all_layers(model: Any) -> list[Any]:
    """At any depth, with the model itself."""
    return list(model._flatten_layers())
