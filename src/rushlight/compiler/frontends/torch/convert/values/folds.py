"""What Python's built-ins do with a sequence, as plain loops, which are themselves converted."""

from collections.abc import Callable
from typing import Any


def collect(items: Any, parts: Callable[[Any], Any]) -> Any:
    """A list comprehension: see `expressions`."""
    result = []
    for item in items:
        for part in parts(item):
            for value in part:
                result.append(value)
    return result


def total(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def some(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def every(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def best(
    items: Any, is_better: Callable[[Any, Any], Any], key: Any, default: tuple[Any, ...]
) -> Any:
    if not items:
        if default:
            return default[0]
        raise ValueError("the sequence is empty")
    result = items[0]
    for item in items[1:]:
        if is_better(key(item), key(result)) if key else is_better(item, result):
            result = item
    return result
