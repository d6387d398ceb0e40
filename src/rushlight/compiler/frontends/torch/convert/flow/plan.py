"""What earlier traces of a method found out that the next one should do."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType

import torch

from rushlight.compiler.frontends.torch import sites
from rushlight.compiler.frontends.torch.convert.syntax.source_code import codes_within
from rushlight.compiler.frontends.torch.sites import Place
from rushlight.compiler.symbolic import Expr

# The parts of PyTorch that are written as a model is. The rest of it does the tracing.
_LIKE_MODELS = tuple(
    os.path.join(os.path.dirname(torch.__file__), part)
    for part in ("nn/functional", "nn/modules", "nn/utils", "distributions", "functional", "signal")
)


class Retry(BaseException):
    """The plan has changed, so this trace is given up. The model's own handlers let it pass."""


class Stuck(BaseException):
    """No plan can trace what the model does here. The cause, if any, is what PyTorch raised."""

    def __init__(self, problem: str, places: Sequence[Place] = ()) -> None:
        super().__init__(problem)
        self.places = places
        self.earlier: Sequence[Stuck] = ()  # those that the trace went on after


def is_models(file: str) -> bool:
    is_layer = file.startswith(_LIKE_MODELS) and not file.endswith("module.py")
    return is_layer or sites.is_users(file)


def _referrers(codes: Iterable[CodeType]) -> list[object]:
    """Servers call `gc.freeze()` before they fork, which hides the functions that exist by then."""
    if not gc.get_freeze_count():
        return gc.get_referrers(*codes)
    gc.collect()  # or the garbage would be frozen too
    gc.unfreeze()
    try:
        return gc.get_referrers(*codes)
    finally:
        gc.freeze()


class Plan:
    def __init__(self, convert: Callable[[CodeType], CodeType | None]) -> None:
        self._convert = convert
        self._codes: dict[CodeType, CodeType | None] = {}  # None for what cannot be converted
        self._made: set[CodeType] = set()
        self._functions: list[tuple[FunctionType, CodeType]] = []
        self._wanted: dict[CodeType, CodeType] = {}
        # Branches on sizes that stay constraints, each with why its other side failed.
        self.guarded: dict[Place, Stuck] = {}
        self.unmerged: set[Place] = set()  # branches and loops whose paths must stay apart
        self.plain: set[Place] = set()  # branches whose numbers and lists must not become dynamic
        self.unrolled: set[object] = set()  # loops that could have become the graph's, but failed
        self.nonempty: set[Place] = set()  # loops that must run, or the results' types would differ
        self.splits: list[Expr] = []  # conditions on sizes, for each side of which all is traced
        self.is_used = False  # whether a trace has done anything that a plain one could not
        self.folds_constants = True  # whether PyTorch may know the values of one-element tensors

    def wants(self, stack: Iterable[CodeType]) -> bool:
        """Notes the innermost function that is not yet converted, if any can be."""
        codes = [code for code in stack if is_models(code.co_filename)]
        for at, code in enumerate(codes):
            # A nested function is made anew in each call, from the code of the one around it.
            code = [x for x in codes[at:] if x is code or code in codes_within(x)][-1]
            if code not in self._codes and code not in self._made:
                self._codes[code] = new = self._convert(code)
                if new is not None:
                    self._wanted[code] = new
                    self._made.update(codes_within(new))
            if code in self._wanted:
                return True
        return False

    @property
    def is_outdated(self) -> bool:
        return bool(self._wanted)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Within, each function that was wanted has its converted code."""
        for holder in _referrers(self._wanted) if self._wanted else ():
            if type(holder) is FunctionType and holder.__code__ in self._wanted:
                self._functions.append((holder, self._wanted[holder.__code__]))
        self._wanted.clear()
        self.is_used |= bool(self._functions)
        with ExitStack() as stack:
            for function, code in self._functions:
                stack.callback(setattr, function, "__code__", function.__code__)
                function.__code__ = code
            yield
