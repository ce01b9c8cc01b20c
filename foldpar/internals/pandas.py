"""The private names of pandas. It must have been imported."""

import sys
from typing import Any


def nested_options() -> dict[str, Any]:
    """`get_option` would warn of the deprecated ones."""
    return dict(sys.modules["pandas"]._config.config._global_config)


def accessors_of(kind: Any) -> set[str]:
    return set(kind._accessors)
