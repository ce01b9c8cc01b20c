"""Methods of a library's estimator that something has replaced, as tracking libraries do."""

import inspect
from typing import Any

_METHODS = (
    *("fit", "fit_transform", "transform", "score"),
    *("predict", "predict_proba", "predict_log_proba", "decision_function"),
)


def patched_methods(kind: type) -> dict[str, Any]:
    """Those whose code is not from the packages of the class and its bases."""
    packages = {each.__module__.partition(".")[0] for each in kind.__mro__}
    patched = {}
    for name in _METHODS:
        found = next((vars(each)[name] for each in kind.__mro__ if name in vars(each)), None)
        method = getattr(found, "fn", found)  # as `available_if` holds it
        # By its globals, since a wrapper takes the name and the module of what it wraps.
        home = method.__globals__.get("__name__", "") if inspect.isfunction(method) else ""
        if found is not None and home.partition(".")[0] not in packages:
            patched[name] = found
    return patched
