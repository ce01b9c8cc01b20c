"""LightGBM's private names."""

from typing import Any


def further_keywords(model: Any) -> set[str]:
    """The parameters that it was given beyond its constructor's own."""
    return set(model._other_params)
