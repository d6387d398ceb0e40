"""Records which instructions of the model's Python code a call runs, and which of them raise."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from rushlight.compiler.frontends.torch import internals, sites

Instruction = tuple[CodeType, int]  # with the offset of an instruction


class Coverage:
    def __init__(self) -> None:
        self.raised: dict[
            Instruction, tuple[BaseException, dict[str, Any]]
        ] = {}  # with the globals
        self._steps: dict[CodeType, dict[int, int]] = {}  # each offset's line, in order of running

    def __contains__(self, step: Instruction) -> bool:
        return step[1] in self._steps.get(step[0], ())

    @property
    def functions(self) -> Collection[CodeType]:
        return self._steps.keys()

    def forks(self, other: "Coverage") -> dict[CodeType, sites.Place]:
        """Each function that both ran, but by different paths, and where those part."""
        forks = {}
        for code, ours in self._steps.items():
            if (theirs := other._steps.get(code, ours)).keys() != ours.keys():
                shared = [0, *(a for a, b in zip(ours, theirs, strict=False) if a == b)]
                first = next((a for a, b in zip(ours, theirs, strict=False) if a != b), shared[-1])
                before = max((at for at in shared if at < first), default=first)
                forks[code] = code.co_filename, ours.get(before) or code.co_firstlineno
        return forks

    @contextmanager
    def recording(self, on_entry: Callable[[FrameType], None]) -> Iterator[None]:
        """`on_entry` is called just before each function first runs. Imports are left out."""
        importing: list[FrameType] = []
        ignored: set[str] = set()

        def call(frame: FrameType, event: str, argument: Any) -> Any:
            code = frame.f_code
            if code.co_filename in ignored or importing:
                return None
            if not sites.is_users(code.co_filename):
                ignored.add(code.co_filename)
                return None
            frame.f_trace_lines = False
            if not code.co_flags & inspect.CO_OPTIMIZED:  # the body of a module or a class
                importing.append(frame)
                return imported
            if code not in self._steps:
                self._steps[code] = {}
                on_entry(frame)
            lines = self._steps[code]

            def step(frame: FrameType, event: str, argument: Any) -> Any:
                if event == "opcode" and frame.f_lasti not in lines:
                    lines[frame.f_lasti] = frame.f_lineno
                elif event == "exception":
                    self.raised.setdefault((code, frame.f_lasti), (argument[1], frame.f_globals))
                return frame.f_trace

            frame.f_trace = step  # Python 3.13 reports instructions only if this comes first
            frame.f_trace_opcodes = True
            return step

        def imported(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "return":
                importing.pop()
            return imported

        internals.hide_from_dynamo(call, imported)
        # Python 3.12 reports instructions only if some frame asked for them beforehand.
        sys._getframe().f_trace_opcodes = True
        debugger = sys.gettrace()
        sys.settrace(call)
        try:
            yield
        finally:
            sys.settrace(debugger)
