"""The private names of pandas. It must have been imported."""

import sys
from typing import Any


def nested_options() -> dict[str, Any]:
    """`get_option` would warn of the deprecated ones."""
    return dict(sys.modules["pandas"]._config.config._global_config)


def accessors_of(kind: Any) -> set[str]:
    return set(kind._accessors)


def open_compressed(path: Any, encoding: str | None) -> Any:
    """By its suffix, as `read_csv` would. A context manager whose `handle` is the file."""
    options = {"encoding": encoding, "compression": "infer", "is_text": encoding is not None}
    return sys.modules["pandas"].io.common.get_handle(path, "r" if encoding else "rb", **options)
