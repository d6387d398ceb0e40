"""Changes how a library behaves for one thread, while every other thread finds it as it was."""

import functools
import inspect
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rushlight.errors import CompileError

# Patches must come off in the reverse order of going on, so one thread has them at a time.
PATCH_LOCK = threading.RLock()

_ABSENT: Any = object()
_silence = threading.local()


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    """Within, an attribute is `value` for every thread, so `value` must tell them apart."""
    with PATCH_LOCK:
        before = vars(owner).get(name, _ABSENT)
        try:
            setattr(owner, name, value)
            yield
        finally:
            # Otherwise another thread has put its own value there, which is not ours to undo.
            if vars(owner).get(name) is value:
                if before is _ABSENT:
                    delattr(owner, name)
                else:
                    setattr(owner, name, before)


@contextmanager
def per_thread(ours: Any, theirs: Any) -> Iterator[Callable[..., Any]]:
    """A function that is `ours` in this thread and context, and `theirs` anywhere else."""
    here = threading.local()

    @functools.wraps(theirs, updated=())
    def choose(*args: Any, **kwargs: Any) -> Any:
        return getattr(here, "function", theirs)(*args, **kwargs)

    here.function = ours
    try:
        yield choose
    finally:
        del here.function


@contextmanager
def replaced(owner: object, name: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    """Within, this thread finds a function, method or property to be what `replace` makes of it."""
    with PATCH_LOCK, ExitStack() as stack:
        if not hasattr(owner, name):
            raise CompileError(
                f"Rushlight needs {owner}.{name}, which the installed release lacks."
            )
        original = getattr(owner, name)
        new = replace(original)
        value: object
        if isinstance(new, property):
            value = property(
                stack.enter_context(per_thread(new.__get__, original.__get__)),
                stack.enter_context(per_thread(new.__set__, original.__set__)),
            )
        else:
            value = stack.enter_context(per_thread(new, original))
            if isinstance(new, staticmethod):
                value = staticmethod(value)
        stack.enter_context(swapped(owner, name, value))
        yield


@contextmanager
def silenced() -> Iterator[None]:
    """Within, this thread neither logs nor warns."""
    if getattr(_silence, "is_on", False):
        yield
        return
    with replaced(logging.Logger, "isEnabledFor", lambda _: lambda *_: False), _own_filters():
        warnings.simplefilter("ignore")
        _silence.is_on = True
        try:
            yield
        finally:
            _silence.is_on = False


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
