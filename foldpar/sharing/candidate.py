"""A candidate as an estimator and the changes to it."""

from __future__ import annotations

import numbers
from collections.abc import Container, Hashable
from typing import Any, NamedTuple

from sklearn.base import clone

from foldpar.internals.sklearn import accepts_value, parameter_names, plain_parameters
from foldpar.types import Params


class Candidate(NamedTuple):
    """An estimator, described without the cost of cloning it."""

    base: Any
    changes: Params
    basis: Hashable = None  # for an equivalent fit, the settings that it is derived from

    @property
    def name(self) -> str:
        return type(self.base).__name__

    @property
    def is_valid(self) -> bool:
        """Whether scikit-learn takes each value. Those of other libraries are left to the fit."""
        kind: Any = type(self.base)
        return all(accepts_value(kind, name, self.get(name)) for name in parameter_names(kind))

    def build(self, **more: Any) -> Any:
        changes, own = self.changes | more, plain_parameters(self.base)
        if own and changes.keys() <= own.keys() and all(map(is_scalar, (own | changes).values())):
            # What `clone` and `set_params` come to. They take as long as a small fit.
            model = type(self.base)(**own)
            vars(model).update(changes)
            return model
        model = clone(self.base)
        return model.set_params(**clone(changes, safe=False)) if changes else model

    def get(self, name: str) -> Any:
        return self.changes[name] if name in self.changes else getattr(self.base, name, None)

    def having(self, name: str, *values: str | bool | None) -> bool:
        """Whether there is such a parameter, with one of these values."""
        value = self.get(name)
        return hasattr(self.base, name) and isinstance(value, str | bool | None) and value in values

    def changed(self, **changes: Any) -> Candidate:
        return self._replace(changes=self.changes | changes)

    def without(self, *names: str) -> Candidate:
        return self._replace(changes={k: v for k, v in self.changes.items() if k not in names})

    def part(self, name: str, default: Any) -> Candidate:
        """An estimator inside it, such as a step."""
        prefix = f"{name}__"
        own = {k.removeprefix(prefix): v for k, v in self.changes.items() if k.startswith(prefix)}
        return Candidate(self.changes.get(name, default), own)

    def key(self, ignoring: Container[str] = ()) -> Hashable:
        """Equal only for candidates that build the same estimator, apart from the ignored names."""
        kept = (item for item in self.changes.items() if item[0] not in ignoring)
        return id(self.base), frozenset((name, hashable(value)) for name, value in kept)


def is_scalar(value: object) -> bool:
    if type(value) is tuple:
        return all(map(is_scalar, value))
    return isinstance(value, str | int | float | None | numbers.Number)


def hashable(value: Any) -> Hashable:
    if type(value) in (tuple, list):
        return type(value), *map(hashable, value)
    # With its type: max_features=1 and max_features=1.0 are different models.
    return (type(value), value) if isinstance(value, str | numbers.Number) else id(value)
