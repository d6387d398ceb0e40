"""Works on the graph that PyTorch is building: tags its nodes with blocks, and adds events."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import sympy  # type: ignore[import-untyped]
import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental import proxy_tensor
from torch.utils._sympy import numbers as _numbers

from rushlight.compiler.frontends.torch import events, internals
from rushlight.compiler.frontends.torch.events import Event
from rushlight.compiler.frontends.torch.sites import Place
from rushlight.compiler.symbolic import Expr

# Export would move what lies between them into a graph of its own. A node's tag says the same.
_SWITCHES = ("_enter_autocast", "_exit_autocast", "_set_grad_enabled")


class FxGraph:
    def __init__(self) -> None:
        mode: Any = proxy_tensor.get_proxy_mode()
        self.tracer = mode.tracer
        self._fake_mode = cast(Any, torch._guards.detect_fake_mode())
        self._fake_mode.cache_enabled = False  # its shapes could be those of another path
        self.environment: Any = self._fake_mode.shape_env
        self.tracer.record_stack_traces = False  # `locate` is much quicker
        self.events: list[Event] = []
        self.block = events.METHOD
        self.is_building = False  # what PyTorch then asks about sizes is no question of the model's
        self._births: dict[sympy.Basic, int] = {}  # each symbol's block

    def enter(self, block: int) -> None:
        if block != self.block:
            self.tag(self.block)
            self.block = block
            self._fake_mode.epoch += 1  # or `x.item()` would give the number of another block

    def tag(self, block: int) -> None:
        """Gives a block to all that was added since the last time."""
        for node in reversed(self.tracer.graph.nodes):
            if events.BLOCK in node.meta:
                break
            node.meta[events.BLOCK] = block
            is_cast = torch.is_autocast_enabled("cpu")
            node.meta[events.AUTOCAST] = torch.get_autocast_dtype("cpu") if is_cast else None
        for symbol in reversed(self.environment.var_to_range):
            if symbol in self._births:
                break
            self._births[symbol] = block

    @contextmanager
    def keeping_modules(self) -> Iterator[None]:
        """The tracer does not notice that an exception has left a module."""
        entered = self.tracer.module_stack.copy()
        try:
            yield
        finally:
            self.tracer.module_stack = entered

    def locate(self, place: Place) -> None:
        """Gives a source line to the nodes that have no block yet."""
        for node in reversed(self.tracer.graph.nodes):
            if events.BLOCK in node.meta:
                break
            node.stack_trace = 'File "{}", line {}'.format(*place)

    def slot(self, tensor: torch.Tensor) -> Any:
        """How the tracer knows a tensor, or None if it does not."""
        return proxy_tensor.get_proxy_slot(tensor, self.tracer, None)

    def set_slot(self, tensor: torch.Tensor, slot: Any) -> None:
        proxy_tensor.set_proxy_slot(tensor, self.tracer, slot)

    def origin(self, tensor: torch.Tensor) -> Any:
        """The same for two objects that stand for one tensor."""
        slot = self.slot(tensor)
        return tensor if slot is None else slot.proxy.node

    def block_of(self, value: Any) -> int:
        """The latest block that a tensor or a number depends on."""
        if isinstance(value, torch.Tensor):
            slot = self.slot(value)
            return slot.proxy.node.meta.get(events.BLOCK, self.block) if slot else events.METHOD
        symbols = getattr(internals.formula(value), "free_symbols", ())
        return max((self._births.get(x, self.block) for x in symbols), default=events.METHOD)

    def twin(self, tensor: torch.Tensor) -> torch.Tensor:
        """Another object for the same tensor. To be called within an operator."""
        twin: torch.Tensor
        if isinstance(tensor, fake_tensor.FakeTensor) and tensor.constant is None:
            # The fake operator is slow, and asks whether sizes are 0 or 1, which would be branches.
            with fake_tensor.in_kernel_invocation_manager(self._fake_mode):
                meta = torch.ops.aten.detach.default(tensor)
            twin = fake_tensor.FakeTensor(self._fake_mode, meta, tensor.device)
        else:
            twin = torch.ops.aten.detach.default(tensor)
        if (slot := self.slot(tensor)) is not None:
            self.set_slot(twin, slot)
        return twin

    def number(self, kind: type, low: float, high: float) -> Any:
        """A new int or float, of which nothing is known but its range."""
        with self.environment.ignore_fresh_unbacked_symbols():
            if kind is float:
                return self.environment.create_unbacked_symfloat()
            number = self.environment.create_unbacked_symint()
        ends = (_numbers.int_oo * (1 if x > 0 else -1) if math.isinf(x) else x for x in (low, high))
        self.environment.constrain_symbol_range(internals.formula(number), *ends)
        return number

    @contextmanager
    def _building(self) -> Iterator[None]:
        outer, self.is_building = self.is_building, True
        try:
            with proxy_tensor.disable_proxy_modes_tracing():
                yield
        finally:
            self.is_building = outer

    def tensor(self, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        """A new contiguous tensor, which is not in the graph."""
        with self._building():
            return torch.ops.aten.empty.memory_format(shape, dtype=dtype)  # type: ignore[no-any-return]

    def add(self, event: Event, operands: Sequence[Any], results: Sequence[Any] = ()) -> None:
        given, formulas = list(operands), {}
        for at, operand in enumerate(operands):
            if isinstance(operand, torch.Tensor) and (slot := self.slot(operand)) is not None:
                given[at] = slot.proxy
            elif isinstance(operand, internals.SYMBOLIC_NUMBERS):
                if (slot := self.tracer.symnode_tracker.get(operand)) is not None:
                    given[at] = slot.force()
                else:
                    given[at], formulas[at] = None, internals.formula(operand)
            elif isinstance(operand, sympy.Basic | Expr):
                given[at], formulas[at] = None, operand
        self.events.append(replace(event, formulas=formulas))
        arguments = len(self.events) - 1, given
        proxy = self.tracer.create_proxy("call_function", events.EVENT, arguments, {})
        with self._building():
            proxy_tensor.track_tensor_tree(list(results), proxy, constant=None, tracer=self.tracer)
        self.tag(self.block)

    def finish(self) -> None:
        self.tag(self.block)
        graph = self.tracer.graph
        for node in reversed(graph.nodes):
            if getattr(node.target, "__name__", "") in _SWITCHES:
                graph.erase_node(node)
