"""Functions that stand in for those of PyTorch and Python that a trace would get wrong."""

import contextlib
import importlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import symbolic_shapes
from torch.utils._sympy.functions import Max

from rushlight.compiler.frontend.internals import SYMBOLIC_NUMBERS, replaced, settled_formula
from rushlight.compiler.patching import per_thread


@contextlib.contextmanager
def in_place() -> Iterator[None]:
    cond = importlib.import_module("torch._higher_order_ops.cond")
    transformer = importlib.import_module("torch.nn.modules.transformer")
    with (
        _flat_slices(),
        replaced(symbolic_shapes, "make_symbol", _symbol_from_zero),
        replaced(symbolic_shapes, "_guard_or", _ones_as_in_example),
        replaced(torch.nn.functional, "scaled_dot_product_attention", _attention),
        replaced(math, "sqrt", _square_root),
        replaced(torch.SymInt, "__round__", _round_integer),
        replaced(cond, "_merge_output", _merge_without_strides),
        replaced(FakeTensor, "contiguous", lambda _: _contiguous),
        # It compares the mask's values, only to choose a kernel.
        replaced(transformer, "_detect_is_causal_mask", lambda _: _declared_causal),
    ):
        yield


@contextlib.contextmanager
def _flat_slices() -> Iterator[None]:
    """Spells the length of `x[1:][:-1]` as `max(0, n - 2)`.

    PyTorch mentions the length before each slice twice, so its formulas double at every step.
    """
    table, key = fake_impls.op_implementations_dict, torch.ops.aten.slice.Tensor
    original = table[key]

    def trim(mode: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        defaults: tuple[Any, ...] = None, 0, None, None, 1
        x, dim, start, end, step = args + defaults[len(args) :]
        start, end = start or 0, sys.maxsize if end is None else end
        is_plain = not kwargs and all(type(n) is int for n in (start, end, step)) and step == 1
        if not is_plain or start < 0 or 0 <= end < sys.maxsize or not -x.ndim <= dim < x.ndim:
            return original(mode, target, *args, **kwargs)
        sizes, dropped = list(x.shape), start - min(end, 0)
        if not dropped or not isinstance(sizes[dim], torch.SymInt) or sizes[dim].node.hint is None:
            return original(mode, target, *args, **kwargs)
        before = sizes[dim].node
        terms = before.expr.args if isinstance(before.expr, Max) else (before.expr,)
        length = Max(0, *(term - dropped for term in terms))  # type: ignore[no-untyped-call]
        sizes[dim] = mode.shape_env.create_symintnode(length, hint=max(before.hint - dropped, 0))
        return x.as_strided(sizes, x.stride(), x.storage_offset() + start * x.stride(dim))

    with per_thread(trim, original) as table[key]:
        try:
            yield
        finally:
            table[key] = original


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


def _round_integer(original: Any) -> Any:
    """PyTorch ignores the digits."""

    def to_nearest_even(n: Any, digits: int | None = None) -> Any:
        if digits is None or digits >= 0:
            return n
        unit = 10**-digits
        return (n + unit // 2 - 1 + n // unit % 2) // unit * unit

    return to_nearest_even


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
