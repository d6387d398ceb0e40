"""Changes how PyTorch traces, so that no question about a size goes unseen."""

import contextlib
import importlib
import math
import threading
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
    SYMBOLIC_NUMBERS,
    float_division,
    replaced,
    restored,
    schema,
    settled_formula,
    share_storage,
)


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

    def source_line(self, stack: list[tuple[str, int]]) -> tuple[str, int]:
        """The file and line that a node is to remember, of those that led to it."""
        raise NotImplementedError

    def guard(self, environment: object, condition: sympy.Basic, required: bool) -> None:
        """The trace now relies on a condition: one that was `required`, or an answer."""
        raise NotImplementedError


def environment_of(value: torch.SymInt) -> object:
    return value.node.shape_env


@contextlib.contextmanager
def observed(observer: Observer) -> Iterator[None]:
    """Within, a trace assumes of no size that it is not 0 or 1, and reports to `observer`."""
    requirements: list[object] = []  # those that are being stated
    about_strides: list[object] = []  # no answer depends on strides, so these need no guard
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
        def ask(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            about_strides.append(tensor)
            try:
                return original(tensor, *args, **kwargs)
            finally:
                about_strides.pop()

        return ask

    def data(original: Any) -> property:
        """A trace loses sight of `x.data`, and misses an assignment to it."""
        tracing = threading.get_ident()

        def is_traced() -> bool:
            return threading.get_ident() == tracing and observer.is_at_top_level()

        def read(tensor: Any) -> Any:
            return tensor.detach() if is_traced() else original.__get__(tensor)

        def assign(tensor: Any, value: Any) -> None:
            if is_traced() and not _is_same_view(tensor, value):
                raise DataAssignedError
            original.__set__(tensor, value)

        return property(read, assign)

    cond = importlib.import_module("torch._higher_order_ops.cond")
    transformer = importlib.import_module("torch.nn.modules.transformer")
    with (
        undoing,
        float_division.as_in_python(),
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        replaced(proxy_tensor, "proxy_call", proxy_call),
        replaced(sym_node.SymNode, "expect_true", expect_true),
        replaced(symbolic_shapes.ShapeEnv, "evaluate_expr", evaluate_expr),
        replaced(symbolic_shapes, "make_symbol", _symbol_from_zero),
        replaced(symbolic_shapes, "_guard_or", _ones_as_in_example),
        replaced(fake_impls, "_compute_slice_index", slice_index),
        # PyTorch keeps only the frames of functions that are named `forward`.
        replaced(torch.fx.proxy.TracerBase, "_filter_traceback_frames", lambda _: filter_frames),
        replaced(torch.nn.functional, "scaled_dot_product_attention", _attention),
        replaced(math, "sqrt", _square_root),
        replaced(cond, "_merge_output", _merge_without_strides),
        replaced(FakeTensor, "contiguous", lambda _: _contiguous),
        replaced(FakeTensor, "is_contiguous", is_contiguous),
        replaced(torch.Tensor, "data", data),
        # It compares the mask's values, only to choose a kernel.
        replaced(transformer, "_detect_is_causal_mask", lambda _: _declared_causal),
    ):
        yield


def _is_real(value: object) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter)


def _is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    def layout(x: torch.Tensor) -> list[Any]:
        return [x.dtype, *map(settled_formula, (*x.shape, *x.stride(), x.storage_offset()))]

    return share_storage(a, b) and layout(a) == layout(b)


def _symbol_from_zero(original: Any) -> Any:
    def make(*args: Any, **assumptions: Any) -> Any:
        # SymPy would answer `size == 0` itself, and no guard would record it.
        if assumptions.get("positive") and assumptions.get("integer"):
            assumptions = {"integer": True, "nonnegative": True}
        return original(*args, **assumptions)

    return make


def _ones_as_in_example(original: Any) -> Any:
    """A size that is 1 in the example, as that of `x[:1]` is, must broadcast and squeeze."""

    def guess(question: Any, default: bool) -> Any:
        if isinstance(question, torch.SymBool) and question.node.hint is (not default):
            comparisons = question.node.expr.atoms(sympy.Eq, sympy.Ne)
            if any(1 in comparison.args for comparison in comparisons):
                return bool(question)
        return original(question, default)

    return guess


def _attention(original: Any) -> Any:
    def attend(*args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("is_causal"), torch.SymBool):  # as in `is_causal=length > 1`
            kwargs["is_causal"] = bool(kwargs["is_causal"])
        return original(*args, **kwargs)

    return attend


def _square_root(original: Any) -> Any:
    return lambda x: torch.sym_sqrt(x) if isinstance(x, SYMBOLIC_NUMBERS) else original(x)


def _contiguous(tensor: Any, memory_format: Any = torch.contiguous_format) -> Any:
    return torch.ops.aten.contiguous.default(tensor, memory_format=memory_format)


def _merge_without_strides(original: Any) -> Any:
    """PyTorch wants the branches of `cond` to agree on strides, which we do not keep."""

    def size(a: Any, b: Any, mode: Any) -> Any:
        if settled_formula(a) == settled_formula(b) and not symbolic_shapes.free_unbacked_symbols(
            a
        ):
            return a
        merged = mode.shape_env.create_unbacked_symint()
        symbolic_shapes._constrain_range_for_size(merged)
        return merged

    def merge(a: Any, b: Any, mode: Any) -> Any:
        if not (torch.is_tensor(a) and torch.is_tensor(b)) or (a.dtype, a.ndim) != (
            b.dtype,
            b.ndim,
        ):
            return original(a, b, mode)
        with mode:
            return a.new_empty([size(*pair, mode) for pair in zip(a.shape, b.shape, strict=True)])

    return merge


def _declared_causal(mask: object, is_causal: bool | None = None, size: object = None) -> bool:
    return is_causal is True


def implemented_by(operator: Any, function: Callable[..., Any]) -> Any:
    """A context within which calling the operator calls `function`."""
    identity = hash(operator)  # it is that of the implementation, and graphs index nodes by it

    class Implementation:
        __call__ = staticmethod(function)

        def __hash__(self) -> int:
            return identity

    return replaced(operator, "_op", lambda _: Implementation())
