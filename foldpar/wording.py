"""Numbers and names as a report says them."""

import re
from typing import Any


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.{2 if seconds < 10 else 0}f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return (
        f"{hours} h {minutes} min" if hours else f"{int(seconds // 60)} min {int(seconds % 60)} s"
    )


def plain(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot steer a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def shortened(text: str, width: int) -> str:
    """Cut from the middle: both ends of a name tell something."""
    tail = (width - 3) // 2
    return text if len(text) <= width else f"{text[: width - 3 - tail]}...{text[-tail:]}"


def setting(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return shortened(" ".join(text.split()), 40)


def settings(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={setting(value)}" for name, value in params.items())


def listed(items: list[str], most: int = 3) -> str:
    items = items if len(items) <= most else [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def reported(numbers: dict[str, float]) -> str:
    return ", ".join(f"{name} {setting(value)}" for name, value in numbers.items())


def names_a_loss(metric: str) -> bool:
    return bool(re.fullmatch(r"(?!neg)(.*_)?(loss|error|r?mse|mae)(_.*)?", metric, re.IGNORECASE))
