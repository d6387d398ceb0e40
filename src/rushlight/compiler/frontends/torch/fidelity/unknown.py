"""Stands in for a value that differs from call to call, to see whether a result can show it."""

import datetime
import random
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from types import TracebackType
from typing import Any

import numpy as np

from rushlight.compiler.frontends.torch import sites
from rushlight.compiler.frontends.torch.capture.python_state import Snapshot

_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "now", "utcnow", "today")
_SOURCES = (time, datetime, datetime.datetime, datetime.date, random, np, np.random)
_STEM, _MOST_NUMERALS = r"([^\W\d]+)\W?\d", 32  # "step" of "step 20"


class WasRead(BaseException):
    """Not an `Exception`, so that the model's own handlers let it pass."""


class Unknown:
    """Whatever is computed from it is unknown too. An operator of PyTorch refuses it.

    Attributes:
        asked: How often the model branched on it. It got the `answers` in turn, and then False.
        branch: Has the line of the first in its traceback.
        numeral: How it reads within a longer text.
    """

    def __init__(self, answers: Sequence[bool], numeral: str = "") -> None:
        self._answers, self.numeral, self.asked = answers, numeral, 0
        self._constants: list[str] = []  # of the model's functions that made text of it
        self.branch: WasRead | None = None

    def spellings(self, snapshot: Callable[[], Snapshot]) -> Iterator["Unknown"]:
        """Itself, and then with each numeral that the model could compare such a text with."""
        yield self
        if text := " ".join(self._constants):
            held = _texts([(place.name, x) for place, x in snapshot().values()])
            alike = (x for x in held if any(stem in text for stem in re.findall(_STEM, x)))
            numerals = dict.fromkeys(re.findall(r"\d+", " ".join([text, *alike])))
            yield from (Unknown(self._answers, x) for x in [*numerals][:_MOST_NUMERALS])

    def __bool__(self) -> bool:
        self.asked += 1
        if self.branch is None:
            caller = sys._getframe(1)
            where = TracebackType(None, caller, caller.f_lasti, caller.f_lineno)
            self.branch = WasRead().with_traceback(where)
        return self.asked <= len(self._answers) and self._answers[self.asked - 1]

    def _derive(self, *_: object, **__: object) -> Any:
        return self

    def _ignore(self, *_: object) -> None:
        pass

    def _refuse(self, *_: object) -> Any:
        raise WasRead

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _derive
    __truediv__ = __rtruediv__ = __floordiv__ = __mod__ = __round__ = __pow__ = _derive
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = __call__ = _derive
    append = appendleft = extend = add = update = put = clear = __setitem__ = _ignore
    __iter__ = __next__ = __len__ = __contains__ = __hash__ = _refuse
    __index__ = __int__ = __float__ = _refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # PyTorch asks what kind of thing it is
            raise AttributeError(name)
        return self

    def __format__(self, specification: str = "") -> str:
        if sites.is_own_code((code := sys._getframe(1).f_code).co_filename):
            self._constants += _texts(code.co_consts)
        return _UnknownText(self)

    __str__ = __repr__ = __format__


def _texts(value: object) -> list[str]:
    if isinstance(value, list | tuple | set | frozenset):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


class _UnknownText(str):
    """To the model's own code it is as unknown as what it spells."""

    def __new__(cls, unknown: Unknown) -> "_UnknownText":
        self = super().__new__(cls, unknown.numeral)
        vars(self)["unknown"] = unknown
        return self


def _reading(name: str) -> Callable[..., Any]:
    def method(text: _UnknownText, *args: Any, **kwargs: Any) -> Any:
        unknown = vars(text)["unknown"]
        is_model = sites.is_own_code(sys._getframe(1).f_code.co_filename)
        return getattr(unknown if is_model else unknown.numeral, name)(*args, **kwargs)

    return method


_READS = ("eq", "ne", "lt", "le", "gt", "ge", "hash", "len", "iter", "contains", "getitem")
for _name in vars(str):
    if not _name.startswith("_") or _name.strip("_") in _READS:
        setattr(_UnknownText, _name, _reading(_name))


def is_volatile(value: object) -> bool:
    """Whether it reads the clock or a global random generator, or has functions that do."""
    return any(value is source for source in _SOURCES) or _varies(value)


def _varies(function: Any) -> bool:
    if type(function).__name__ not in ("builtin_function_or_method", "method"):
        return False
    owner, name = function.__self__, function.__name__
    is_clock = any(owner is x for x in _SOURCES) and name.removesuffix("_ns") in _CLOCKS
    return is_clock or isinstance(owner, random.Random | np.random.RandomState)


class Volatile:
    """Stands in for such a thing. In this thread, what varies in it gives an `Unknown`."""

    def __init__(self, real: Any, unknown: Unknown, uses: list[str]) -> None:
        """`uses` gets the name of each such function that is called."""
        self._parts, self._thread = (real, unknown, uses), threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        real, unknown, uses = self._parts
        value = getattr(real, name)
        is_ours = threading.get_ident() == self._thread and is_volatile(value)
        return Volatile(value, unknown, uses) if is_ours else value

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real, unknown, uses = self._parts
        if threading.get_ident() != self._thread or not _varies(real):
            return real(*args, **kwargs)
        uses.append(real.__name__)
        return real(*args, **kwargs) if "seed" in uses else unknown
