"""Keeps one thread from logging and warning, while the others go on as they were."""

import inspect
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rushlight.compiler.patching import replaced


@contextmanager
def silenced() -> Iterator[None]:
    """Within, this thread neither logs nor warns."""
    with replaced(logging.Logger, "isEnabledFor", lambda _: lambda *_: False), _own_filters():
        warnings.simplefilter("ignore")
        yield


class _Pattern(threading.local):
    """Stands for the message pattern in a warning filter, and matches nothing in other threads.

    `match` is always built in, so no thread is suspended half way through the list of filters.
    """

    match: Callable[[str], object] = ().__contains__


@contextmanager
def _own_filters() -> Iterator[None]:
    """Within, the warning filters that this thread adds apply to it alone, until the end.

    `catch_warnings` swaps the list for the whole process, which undoes what other threads add.
    """
    added: list[tuple[list[Any], tuple[Any, ...]]] = []  # each filter, after the list it went in
    scopes: list[int] = []  # how many there were at the start of each `catch_warnings`

    def add(action: str, message: Any, *rest: Any, append: bool) -> None:
        pattern = _Pattern()
        pattern.match = (message or re.compile("")).match
        filters: Any = warnings.filters
        added.append((filters, (action, pattern, *rest)))
        filters.insert(len(filters) if append else 0, added[-1][1])

    def keep_first(count: int) -> None:
        while len(added) > count:
            held, entry = added.pop()
            entry[1].match = _Pattern.match
            current: Any = warnings.filters  # another thread may have copied the list
            for filters in (held, current):
                if entry in filters:
                    filters.remove(entry)

    def enter(original: Any) -> Any:
        return lambda scope: original(scope) if scope._record else begin(scope)

    def begin(scope: Any) -> None:
        scopes.append(len(added))
        if scope._filter is not None:
            warnings.simplefilter(*scope._filter)

    def leave(original: Any) -> Any:
        return lambda scope, *e: original(scope, *e) if scope._record else keep_first(scopes.pop())

    with (
        replaced(inspect.getmodule(warnings.simplefilter), "_add_filter", lambda _: add),
        replaced(warnings.catch_warnings, "__enter__", enter),
        replaced(warnings.catch_warnings, "__exit__", leave),
    ):
        try:
            yield
        finally:
            keep_first(0)
