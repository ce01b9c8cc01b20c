"""Methods of a library's estimator that something has replaced, as tracking libraries do."""

import functools
import inspect
from typing import Any

_METHODS = (
    *("fit", "fit_transform", "transform", "score"),
    *("predict", "predict_proba", "predict_log_proba", "decision_function"),
)


def patched_methods(kind: type) -> dict[str, Any]:
    return {name: _method(kind, name) for name in _METHODS if is_patched(kind, name)}


def is_patched(kind: type, name: str) -> bool:
    """Whether its code is not from the packages of the class and its bases."""
    found = _method(kind, name)
    method = getattr(found, "fn", found)  # as `available_if` holds it
    # By its globals, since a wrapper takes the name and the module of what it wraps.
    home = method.__globals__.get("__name__", "") if inspect.isfunction(method) else ""
    return found is not None and home.partition(".")[0] not in _packages_of(kind)


def _method(kind: type, name: str) -> Any:
    for each in kind.__mro__:
        if name in each.__dict__:
            return each.__dict__[name]
    return None


@functools.lru_cache(maxsize=1024)
def _packages_of(kind: type) -> set[str]:
    return {each.__module__.partition(".")[0] for each in kind.__mro__}
