"""XGBoost's private names."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from foldpar.internals.python import overriding


@contextlib.contextmanager
def keeping_matrices(model: Any) -> Iterator[list[Any]]:
    """Around its `fit`, which bins the rows into a matrix."""
    kept = []

    def create(*arguments: Any, **keywords: Any) -> Any:
        kept.append(type(model)._create_dmatrix(model, *arguments, **keywords))
        return kept[-1]

    with overriding(model, "_create_dmatrix", create):
        yield kept


def checking_features_once(booster: Any) -> contextlib.AbstractContextManager[None]:
    """Around its rounds on the matrix that it was made with. Each would read the names again."""
    return overriding(booster, "_assign_dmatrix_features", lambda _: None)


def with_booster(model: Any, booster: Any) -> Any:
    model = copy.copy(model)
    model._Booster = booster
    return model
