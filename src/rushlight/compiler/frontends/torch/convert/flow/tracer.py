"""Takes over a trace: each operator is logged and placed in a block, and its writes noted."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from rushlight.compiler.frontends.torch import events, internals, schemas
from rushlight.compiler.frontends.torch.convert.flow.heap import Heap
from rushlight.compiler.frontends.torch.convert.flow.knowledge import Knowledge
from rushlight.compiler.frontends.torch.convert.flow.plan import Plan, Retry, Stuck
from rushlight.compiler.frontends.torch.convert.flow.questions import Caller, Questions
from rushlight.compiler.frontends.torch.convert.flow.sharing import Sharing
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.frontends.torch.trace_function import tracing_with

_NO_BUFFER = (
    "writes, within a branch or a loop, to a tensor that is no buffer. Declare it with "
    "register_buffer"
)
_RESHAPED = (
    "changes the shape of a tensor in place, within a branch or a loop. Use the operator without "
    "the underscore"
)


class _AskFirst(BaseException):
    """An operator has a question that may be a branch, which cannot start within it."""

    def __init__(self, node: Any) -> None:
        self.node = node


class _Operand(NamedTuple):
    """Stands in the log for a result that is one of the operator's own operands."""

    position: int


def _tensors(value: object) -> list[torch.Tensor]:
    return [x for x in internals.leaves_of(value) if isinstance(x, torch.Tensor)]


def _mapped(function: Callable[[Any], Any], result: Any) -> Any:
    is_several = isinstance(result, list | tuple) and not isinstance(result, _Operand)
    return type(result)(map(function, result)) if is_several else function(result)


class Tracer(Questions):
    def __init__(self, plan: Plan, caller: Caller, known: Knowledge, translate: Translator) -> None:
        super().__init__(plan, caller, known, translate)
        self.sharing, self.example_sizes = Sharing(self.graph.block_of), known.sizes
        self.lasting: Heap | None = None  # the objects that outlive the call
        self.recording: Any = None  # the trace function, under which only the model's code runs
        self.reads: list[tuple[int, int]] = []  # a storage, and the block that made the tensor
        self._answers: dict[Any, Any] | None = None  # for the operator that is running, if any
        self._checks: list[Callable[[], None]] = []

    @property
    def is_in_operator(self) -> bool:
        return self._answers is not None

    def evaluate(self, node: Any, is_free: bool) -> Any:
        """`is_free` if the answer can show only in the shapes and strides of some results."""
        if is_free or self.graph.is_building:
            return self.example(node)
        if self._answers is None:
            return self.answer(node)
        answer = self._answers.get(node.expr, self.proven(node))
        if answer is None:
            raise _AskFirst(node)
        return answer

    def expect(self, node: Any) -> bool:
        if self._answers is not None:
            return self.require(node, self._checks.append)
        return self.require(node, partial(self.journal.step, "check"))

    def operator(
        self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], record: Callable[[], Any]
    ) -> Any:
        if self._answers is not None:
            return record()
        with tracing_with(None):
            return self._operator(target, args, kwargs, record)

    def _operator(
        self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], record: Callable[[], Any]
    ) -> Any:
        if schemas.name_of(target) in ("squeeze", "squeeze_", "squeeze_copy"):
            self._ask_for_ones(*args, **kwargs)
        operands, answers = _tensors([args, kwargs]), dict[Any, Any]()
        self.read(operands)
        fresh: list[Any] = []  # PyTorch copies a result that anything else holds, so it is no log's

        def run() -> tuple[Any, Knowledge]:
            self.graph.tag(self.graph.block)
            self._answers, self._checks = answers, []
            try:
                fresh.append(self._recorded(target, args, kwargs, operands, record))
                return _mapped(partial(self._logged, operands), fresh[0]), self.known
            except (Exception, _AskFirst) as error:
                self.graph.tag(events.NEVER)
                self.graph.environment.pending_fresh_unbacked_symbols.clear()
                return error, self.known
            finally:
                self._answers = None

        while True:
            before = self.known
            logged, self.known = self.journal.step(target, run)
            if not isinstance(logged, _AskFirst):
                break
            self.known = before
            answers[logged.node.expr] = self.answer(logged.node)
        if isinstance(logged, Exception):
            raise logged
        return fresh.pop() if fresh else _mapped(partial(self._repeated, operands), logged)

    def _ask_for_ones(self, x: torch.Tensor, dim: Any = None) -> None:
        """The rank of the result depends on them."""
        axes = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
        for axis in axes:
            if -x.ndim <= axis < x.ndim:
                bool(x.shape[axis] == 1)

    def _logged(self, operands: list[torch.Tensor], result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        positions = (_Operand(at) for at, x in enumerate(operands) if x is result)
        return next(positions, None) or self.graph.twin(result)

    def _repeated(self, operands: list[torch.Tensor], logged: Any) -> Any:
        if isinstance(logged, _Operand):
            return operands[logged.position]
        return self.graph.twin(logged) if isinstance(logged, torch.Tensor) else logged

    def _recorded(
        self,
        target: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        operands: list[torch.Tensor],
        record: Callable[[], Any],
    ) -> Any:
        graph, reshapes = self.graph, torch.Tag.inplace_view in target.tags
        reshapes &= target is not torch.ops.aten.detach_.default
        if internals.schema(target).is_mutable and target is not torch.ops.aten.detach_.default:
            given = schemas.named_arguments(target, args, kwargs)
            for tensor in _tensors([given[name] for name in schemas.written_arguments(target)]):
                self._write(tensor, reshapes)
        slots = [(x, graph.slot(x)) for x in operands]
        result = record()
        # The tracer now takes an operand that was returned for the new node, even in other blocks.
        for operand, slot in slots:
            if slot is None or reshapes or graph.slot(operand) is slot:
                continue
            if schemas.name_of(target) in ("contiguous", "to") and operand is result:
                result = graph.twin(operand)  # whether it is a copy may depend on the sizes
            graph.set_slot(operand, replace(slot, constant=graph.slot(operand).constant))
        for tensor in () if self.plan.folds_constants else _tensors(result):
            tensor.constant = graph.slot(tensor).constant = None  # type: ignore[attr-defined]
        graph.locate(self.caller.source_line())
        for check in self._checks:
            check()
        graph.tag(graph.block)
        return result

    def _write(self, tensor: torch.Tensor, reshapes: bool) -> None:
        if self.trail or self.is_in_loop:
            if getattr(tensor, "constant", None) is not None and self.plan.folds_constants:
                self.plan.folds_constants = False
                raise Retry
            if self.graph.slot(tensor) is None:
                self.give_up(Stuck(_NO_BUFFER))
            if reshapes and self.graph.block_of(tensor) != self.graph.block:
                self.give_up(Stuck(_RESHAPED))
        if not reshapes and (stale := self.sharing.spoilt_by(tensor)):
            self.known = replace(self.known, stale={**stale, **self.known.stale})

    def read(self, values: Iterable[object]) -> None:
        for tensor in _tensors(list(values)):
            storage = self.sharing.storage(tensor)
            self.reads.append((storage, self.graph.block_of(tensor)))
            self.require_fresh(storage)

    def require_fresh(self, storage: int) -> None:
        if (place := self.known.stale.get(storage)) is not None:
            if place not in self.plan.unmerged:
                self.plan.unmerged.add(place)
                raise Retry
            problem = (
                "writes in place to a tensor that is also in a list or another variable on only "
                "some paths, and reads that later. Clone the tensor, or do not write in place"
            )
            self.give_up(Stuck(problem, [place]))
