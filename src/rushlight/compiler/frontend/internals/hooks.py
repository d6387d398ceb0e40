"""Changes how PyTorch traces, so that no question about a size goes unseen."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import _config, proxy_tensor, sym_node, symbolic_shapes
from torch.utils import _python_dispatch

from rushlight.compiler.frontend.internals import (
    float_division,
    isolation,
    replaced,
    restored,
    schema,
    settled_formula,
    share_storage,
    substitutes,
)
from rushlight.compiler.patching import per_thread, swapped


class DataAssignedError(Exception):
    """The model gave a tensor other memory, by `x.data = y`."""


class Observer:
    """What `observed` calls while PyTorch traces."""

    def operator(self, target: Any, record: Callable[[], Any], inline: Callable[[], Any]) -> Any:
        """An operator is called. `record` puts it in the graph, and `inline` its definition."""
        raise NotImplementedError

    def answers_freely(self, yes_or_no: bool) -> bool:
        """Whether a question about sizes may have the example's answer, with no guard."""
        raise NotImplementedError

    def is_at_top_level(self) -> bool:
        """Whether the model's own code is running, and not an operator or the tracer."""
        raise NotImplementedError

    def is_model_code(self, file: str) -> bool:
        """Whether a function in this file, if it is running now, belongs to the model."""
        raise NotImplementedError

    def contiguity(self, ask: Callable[[bool], bool]) -> bool:
        """The model asks if a tensor is contiguous. `ask` says so, with guards or without."""
        raise NotImplementedError

    def reads_strides(self) -> None:
        """The model reads a tensor's strides as numbers."""
        raise NotImplementedError

    def source_line(self, stack: list[tuple[str, int]]) -> tuple[str, int]:
        """The file and line that a node is to remember, of those that led to it."""
        raise NotImplementedError

    def guard(self, environment: object, condition: sympy.Basic, required: bool) -> None:
        """The trace now relies on a condition: one that was `required`, or an answer."""
        raise NotImplementedError


class _SizeText(str):
    """`str(n)`. It may be printed freely, but to compare it or look it up fixes the size."""

    size: Any

    def __new__(cls, text: str, size: Any) -> "_SizeText":
        self = super().__new__(cls, text)
        self.size = size
        return self

    def __eq__(self, other: object) -> bool:
        return other == str(int(self.size))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(str(int(self.size)))


def environment_of(value: torch.SymInt) -> object:
    return value.node.shape_env


@contextlib.contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Within, a trace assumes of no size that it is not 0 or 1, and reports to `observer`."""
    requirements: list[object] = []  # those that are being stated
    about_strides: list[object] = []  # these only choose whether to copy, so they need no guard
    guarded: list[object] = []  # these need one, though they are asked within an operator
    reported: dict[object, int] = {}
    undoing, saved = contextlib.ExitStack(), set[int]()

    def proxy_call(original: Any) -> Any:
        def call(mode: Any, target: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
            def inline() -> Any:
                with mode:
                    return target.decompose(*args, **kwargs)

            # PyTorch really carries out `self.steps += 1` if that is no parameter or buffer.
            if (
                schema(target).is_mutable
                and args
                and _is_real(args[0])
                and id(args[0]) not in saved
            ):
                saved.add(id(args[0]))
                with _python_dispatch._disable_current_modes():
                    undoing.enter_context(restored([args[0]]))
            return observer.operator(
                target, lambda: original(mode, target, pre_dispatch, args, kwargs), inline
            )

        return call

    def expect_true(original: Any) -> Any:
        def expect(node: Any, *args: Any) -> Any:
            requirements.append(node)
            try:
                return original(node, *args)
            finally:
                requirements.pop()

        return expect

    def evaluate_expr(original: Any) -> Any:
        def evaluate(env: Any, question: Any, hint: Any = None, *args: Any, **kwargs: Any) -> Any:
            is_free = not (requirements or guarded) and (
                about_strides or observer.answers_freely(isinstance(hint, bool))
            )
            if hint is not None and is_free:
                return sympy.sympify(hint)
            if hint is not None and len(args) > 1:
                args = (args[0], False, *args[2:])  # it would take every size to be at least 2
            answer = original(env, question, hint, *args, **kwargs)
            for guard in env.guards[reported.get(env, 0) :]:
                observer.guard(env, guard.expr, bool(requirements))
            reported[env] = len(env.guards)
            return answer

        return evaluate

    def filter_frames(tracer: object, frames: traceback.StackSummary) -> traceback.StackSummary:
        file, line = observer.source_line([(f.filename, f.lineno or 0) for f in frames])
        return traceback.StackSummary.from_list([(file, line, "forward", "")] if file else [])

    def slice_index(original: Any) -> Any:
        def position(size: Any, index: Any) -> Any:
            # Without its sign, PyTorch would treat the slice's size as one that comes from data.
            if (result := original(size, index)) is None and index.node.hint is not None:
                guarded.append(index)
                try:
                    bool(index >= 0)
                finally:
                    guarded.pop()
                counts_back = index.node.hint < 0
                clamp: Any = torch.sym_max if counts_back else torch.sym_min
                return clamp(index + size, 0) if counts_back else clamp(index, size)
            return result

        return position

    def is_contiguous(original: Any) -> Any:
        def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            def ask(with_guards: bool) -> Any:
                asked = guarded if with_guards else about_strides
                asked.append(tensor)
                try:
                    return original(tensor, *args, **kwargs)
                finally:
                    asked.pop()

            return observer.contiguity(ask) if is_asked_by_model() else ask(False)

        return method

    def stride(original: Any) -> Any:
        def method(*args: Any, **kwargs: Any) -> Any:
            if is_asked_by_model():
                observer.reads_strides()
            return original(*args, **kwargs)

        return method

    def as_python_number(kind: type) -> Callable[[Any], Any]:
        """`isinstance` asks for `__class__` once the type itself has not matched."""

        def attribute(number: object, name: str) -> Any:
            if name == "__class__" and is_asked_by_model():
                return kind
            return object.__getattribute__(number, name)

        return lambda _: attribute

    def spelled(original: Any) -> Any:
        def spell(size: Any, *specification: Any) -> Any:
            text = original(size, *specification)
            return _SizeText(text, size) if is_asked_by_model() else text

        return spell

    def is_asked_by_model() -> bool:
        """Whether the model itself called the replacement that is running."""
        frame = sys._getframe(3)  # past the replacement, and what chose it for this thread
        while frame.f_back and frame.f_globals.get("__name__") == "abc":
            frame = frame.f_back
        return observer.is_model_code(frame.f_code.co_filename)

    def data(original: Any) -> property:
        """A trace loses sight of `x.data`, and misses an assignment to it."""

        def read(tensor: Any) -> Any:
            return tensor.detach() if observer.is_at_top_level() else original.__get__(tensor)

        def assign(tensor: Any, value: Any) -> None:
            if observer.is_at_top_level() and not _is_same_view(tensor, value):
                raise DataAssignedError
            original.__set__(tensor, value)

        return property(read, assign)

    with (
        undoing,
        isolation.exporting(),
        float_division.as_in_python(),
        substitutes.in_place(),
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        replaced(proxy_tensor, "proxy_call", proxy_call),
        replaced(sym_node.SymNode, "expect_true", expect_true),
        replaced(symbolic_shapes.ShapeEnv, "evaluate_expr", evaluate_expr),
        replaced(fake_impls, "_compute_slice_index", slice_index),
        # PyTorch keeps only the frames of functions that are named `forward`.
        replaced(torch.fx.proxy.TracerBase, "_filter_traceback_frames", lambda _: filter_frames),
        replaced(FakeTensor, "is_contiguous", is_contiguous),
        replaced(FakeTensor, "stride", stride),
        replaced(torch.SymInt, "__getattribute__", as_python_number(int)),
        replaced(torch.SymFloat, "__getattribute__", as_python_number(float)),
        replaced(torch.SymBool, "__getattribute__", as_python_number(bool)),
        replaced(torch.SymInt, "__str__", spelled),
        replaced(torch.SymInt, "__format__", spelled),
        replaced(torch.Tensor, "data", data),
    ):
        yield


def _is_real(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def _is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    def layout(x: torch.Tensor) -> list[Any]:
        return [x.dtype, *map(settled_formula, (*x.shape, *x.stride(), x.storage_offset()))]

    return share_storage(a, b) and layout(a) == layout(b)


@contextlib.contextmanager
def implemented_by(operator: Any, function: Callable[..., Any]) -> Iterator[None]:
    """Within, a call of the operator by this thread calls `function`."""
    identity = hash(operator)  # it is that of the implementation, and graphs index nodes by it
    with per_thread(function, operator._op) as choose:

        class Implementation:
            __call__ = staticmethod(choose)

            def __hash__(self) -> int:
                return identity

        with swapped(operator, "_op", Implementation()):
            yield
