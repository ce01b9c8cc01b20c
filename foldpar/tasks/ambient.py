"""The caller's warning filters and library settings, applied where a fold runs."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from foldpar.records import FoldWarning


class Ambient(NamedTuple):
    """Warning classes go by name, so that a worker imports nothing for their sake."""

    filters: list[tuple[str, Any, str, Any, int]]
    sklearn_config: dict[str, Any]
    config_is_default: bool
    keras_backend: str | None

    @classmethod
    def here(cls) -> Ambient:
        import sklearn

        from foldpar.sklearn_private import DEFAULT_CONFIG

        filters = [
            (action if action in ("error", "ignore") else "always", text, _name(kind), module, line)
            for action, text, kinds, module, line in warnings.filters
            for kind in (kinds if isinstance(kinds, tuple) else [kinds])
        ]
        config = sklearn.get_config()
        keras = sys.modules.get("keras")
        backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")
        return cls(filters, config, config == DEFAULT_CONFIG, backend)

    def choose_keras_backend(self) -> None:
        """Before anything loads Keras: a cluster does not inherit the script's choice."""
        if self.keras_backend and "keras" not in sys.modules:
            os.environ["KERAS_BACKEND"] = self.keras_backend

    def configure_sklearn(self) -> None:
        if "sklearn" in sys.modules or not self.config_is_default:
            import sklearn

            sklearn.set_config(**self.sklearn_config)

    def resolve_filters(self) -> list[Any]:
        known = [(a, t, _loaded_class(name), m, n) for a, t, name, m, n in self.filters]
        return [each for each in known if each[2]] + [("always", None, Warning, None, 0)]


@contextlib.contextmanager
def recording_warnings(filters: list[Any]) -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.filters[:] = filters  # type: ignore[index]
        yield caught


def describe_warnings(caught: list[warnings.WarningMessage]) -> tuple[FoldWarning, ...]:
    described = (
        FoldWarning(
            str(each.message), tuple(map(_name, each.category.__mro__)), each.filename, each.lineno
        )
        for each in caught
    )
    return tuple(dict.fromkeys(described))


def warn_again(warning: FoldWarning) -> None:
    """Raise a worker's warning here, as the nearest class that this process has loaded."""
    classes = filter(None, map(_loaded_class, warning.categories))
    category = next((kind for kind in classes if issubclass(kind, Warning)), UserWarning)
    try:
        message = category(warning.message)
    except TypeError:  # its constructor wants more than a text
        message = category.__new__(category, warning.message)
    warnings.warn_explicit(message, category, warning.filename, warning.lineno)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _loaded_class(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None
