"""A library's code is known by its version."""

import functools
import importlib.metadata
import sys

_distributions = functools.cache(importlib.metadata.packages_distributions)


def version_of(library: str) -> str:
    version = getattr(sys.modules.get(library), "__version__", None)
    if library == "keras":
        return f"{version} on {installed_version(sys.modules['keras'].backend.backend())}"
    is_stated = isinstance(version, str) and library != "foldpar"
    return str(version) if is_stated else installed_version(library)


@functools.cache
def installed_version(library: str) -> str:
    """The same whether or not it has been imported."""
    if library == "foldpar" or library in sys.stdlib_module_names:
        return library
    try:
        return f"{library} {importlib.metadata.version(library)}"
    except importlib.metadata.PackageNotFoundError:
        owners = sorted(_distributions().get(library, ()))
        return f"{library} {[importlib.metadata.version(owner) for owner in owners]}"
