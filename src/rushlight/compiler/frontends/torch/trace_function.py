"""Switches the trace function that records which of the model's instructions run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def tracing_with(function: Any) -> Iterator[None]:
    """Sets Python's trace function. Code that is not the model's runs twice as fast with None."""
    outer = sys.gettrace()
    # From Python 3.12, switching it instruments every function anew, which is slower still.
    if sys.version_info < (3, 12):
        sys.settrace(function)
    try:
        yield
    finally:
        if sys.version_info < (3, 12):
            sys.settrace(outer)
