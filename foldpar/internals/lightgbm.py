"""LightGBM's private names."""

import copy
from typing import Any


def further_keywords(model: Any) -> set[str]:
    """The parameters that it was given beyond its constructor's own."""
    return set(model._other_params)


def with_booster(model: Any, booster: Any) -> Any:
    model = copy.copy(model)
    model._Booster = booster
    return model
