"""What `--json` prints."""

import json
import math
from typing import Any


def as_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_json_ready(value), indent=indent)


def _json_ready(value: Any) -> Any:
    """JSON has no NaN, and no sets or the like."""
    if type(value) is dict:
        return {str(key): _json_ready(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_json_ready(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else repr(value)
