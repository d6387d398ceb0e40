"""Stops an eager call whose made-up inputs send one of the model's loops round for ever."""

import dis
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType
from typing import Any

from rushlight.compiler.frontends.torch import internals, sites
from rushlight.compiler.frontends.torch.events import Loop
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod

MOST_ITERATIONS = 10_000


def bounded(method: TracedMethod) -> AbstractContextManager[None]:
    """Within, a function whose `while` loops go on for too long raises TimeoutError."""
    events = (event for variant in method.variants for event in variant.export.events or ())
    return always() if any(isinstance(event, Loop) for event in events) else nullcontext()


def always() -> AbstractContextManager[None]:
    """As `bounded`, for a model whose loops are not known yet."""
    # A trace function that is there already records the example's path, or is a debugger's.
    return _counting() if sys.gettrace() is None else nullcontext()


@contextmanager
def _counting() -> Iterator[None]:
    def call(frame: FrameType, event: str, argument: Any) -> Any:
        code, last, iterations = frame.f_code, 0, 0

        def step(frame: FrameType, event: str, argument: Any) -> Any:
            nonlocal last, iterations
            if frame.f_lasti <= last and code.co_code[frame.f_lasti] != dis.opmap["FOR_ITER"]:
                iterations += 1
            if iterations > MOST_ITERATIONS:
                raise TimeoutError(f"a loop is still running after {MOST_ITERATIONS} iterations")
            last = frame.f_lasti
            return step

        return step if sites.is_users(code.co_filename) else None

    internals.hide_from_dynamo(call)
    sys.settrace(call)
    try:
        yield
    finally:
        sys.settrace(None)
