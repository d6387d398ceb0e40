"""Changes how a library behaves for one thread, while every other thread finds it as it was."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

# Patches must come off in the reverse order of going on, so one thread has them at a time.
PATCH_LOCK = threading.RLock()

_ABSENT: Any = object()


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
def replaced_item(
    owner: object, name: str, replace: Callable[[Any], Any], key: object
) -> Iterator[None]:
    """As `replaced`, for one function in a dict."""
    table = getattr(owner, name)
    original = table[key]
    with per_thread(replace(original), original) as table[key]:
        try:
            yield
        finally:
            table[key] = original


def wrapped(
    owner: object, name: str, replace: Callable[[Any], Any]
) -> AbstractContextManager[None]:
    """As `replaced`, but for every thread, so the replacement must tell them apart."""
    return swapped(owner, name, replace(getattr(owner, name)))
