"""Decides which questions about sizes a trace must remember, and notes who asked them.

PyTorch asks many questions inside an operator that only choose strides or a kernel, such as whether
a size is 1. Our own shape rules do not depend on those, so they get the example's answer and leave
no guard. They can reach the rest of the trace only through the shapes of the operator's results,
and the walker compares each of those with ours.
"""

import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import sympy  # type: ignore[import-untyped]
import torch

from rushlight.compiler.frontend import coverage, internals, recurrent, sites
from rushlight.compiler.frontend.custom import is_custom, is_only_composite
from rushlight.compiler.frontend.internals import hooks
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic.expr import Condition


@dataclass(frozen=True)
class Guard:
    """A condition on the sizes of the inputs that a trace relies on."""

    condition: Condition
    site: Site
    required: bool  # the model fails without it; otherwise the model takes another path
    quotation: str = ""


class Question(NamedTuple):
    environment: object
    condition: sympy.Basic
    site: Site
    required: bool
    quotation: str


class Recorder(hooks.Observer):
    def __init__(
        self, module: torch.nn.Module, contiguity: bool | None, guards_strides: bool
    ) -> None:
        """Unless `contiguity` is None, it is the answer to the model's every `is_contiguous`."""
        self._contiguity, self._guards_strides = contiguity, guards_strides
        self.contiguities: set[bool] = set()  # the answers that it got
        self.has_read_strides = False
        self.questions: list[Question] = []
        self.in_model = False
        self._paths = {id(child): path for path, child in module.named_modules()}
        self._operators: list[Any] = []

    def operator(self, target: Any, record: Callable[[], Any], inline: Callable[[], Any]) -> Any:
        if is_only_composite(target):
            return inline()
        self._operators.append(target)
        try:
            if (results := recurrent.RESULTS.get(target)) is None:
                with coverage.paused():
                    return record()
            with hooks.implemented_by(target, results):
                return record()
        except Exception as error:
            error.__dict__.setdefault("failed_operator", sites.operator_name(target))
            raise
        finally:
            self._operators.pop()

    def answers_freely(self, yes_or_no: bool) -> bool:
        if not self.in_model or not self._operators:
            return not self.in_model
        target = self._operators[-1]
        # A custom operator has no shape rule but its fake implementation. An operator that asks for
        # a size and returns a list, as `unbind` does, may return that many tensors.
        returns_list = any("List" in str(entry.type) for entry in internals.schema(target).returns)
        return not is_custom(target) and (yes_or_no or not returns_list)

    def is_at_top_level(self) -> bool:
        return self.in_model and not self._operators

    def is_model_code(self, file: str) -> bool:
        return self.is_at_top_level() and sites.is_users(file)

    def contiguity(self, ask: Callable[[bool], bool]) -> bool:
        answer = ask(self._guards_strides) if self._contiguity is None else self._contiguity
        self.contiguities.add(answer)
        return answer

    def reads_strides(self) -> None:
        self.has_read_strides = True

    def source_line(self, stack: list[sites.Place]) -> sites.Place:
        # What is outside the wrapper of the model is whoever called `compile`.
        start = max((at for at, (file, _) in enumerate(stack) if sites.is_wrapper(file)), default=0)
        return sites.innermost(stack[start:])

    def guard(self, environment: object, condition: sympy.Basic, required: bool) -> None:
        # Not this frame itself: the cycle would keep the operator's result alive, and PyTorch then
        # hands the model a copy that is not in the graph.
        stack = traceback.walk_stack(sys._getframe(1))
        frames = list(takewhile(lambda entry: entry[0].f_code.co_name != "call_model", stack))
        owners = (self._paths.get(id(frame.f_locals.get("self"))) for frame, _ in frames)
        module = next((path for path in owners if path is not None), "")
        place = self.source_line([(frame.f_code.co_filename, line) for frame, line in frames[::-1]])
        operator = sites.operator_name(self._operators[-1]) if self._operators else ""
        site = sites.site_at(place, operator, module)
        self.questions.append(
            Question(environment, condition, site, required, sites.quotation(place))
        )
