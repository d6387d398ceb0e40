"""Inputs with zeros, NaN, infinities, extreme ranges and strides, and how to judge their results.

One huge element would excuse any error in the others, so each element is judged alone. It may be as
far from eager's as eager's moves when every step that rounds is done in float64, on disturbed
operands. That also shows the elements that PyTorch leaves open, such as a sum that overflows in
one order and not in another.
"""

import math

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.random_graphs.program import Kind

RUNS = 8, 128  # the second only if the first leaves a difference unexplained
MARGIN = 8
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "dot", "convolution", "sum", "cumsum")
ROUNDING = (Kind.SUMS, Kind.ROUNDS, Kind.STEEP)


def _some(x, generator, share):
    return torch.rand(x.shape, generator=generator) < share


def _with(x, generator, *values):
    """Two elements or so become each of the values."""
    for value in values:
        x = x.masked_fill(_some(x, generator, min(2 / max(x.numel(), 1), 0.2)), value)
    return x


def _over_sixty_orders(x, generator):
    most = min(30, math.log10(torch.finfo(x.dtype).max) - 1)
    powers = (torch.rand(x.shape, generator=generator, dtype=torch.float64) * 2 - 1) * most
    return (x * 10**powers).to(x.dtype)


def _strided(x, generator):
    order = torch.randperm(x.ndim, generator=generator).tolist()
    step = int(torch.randint(1, 3, (), generator=generator))
    room = x.new_empty([x.shape[axis] * step for axis in order])
    view = room[(slice(None, None, step),) * x.ndim].permute([*map(order.index, range(x.ndim))])
    return view.copy_(x)


KINDS = {
    "zeros": lambda x, generator: x * 0.7 * _some(x, generator, 0.03),
    "NaN": lambda x, generator: _with(x, generator, math.nan),
    "infinities": lambda x, generator: _with(x, generator, math.inf, -math.inf),
    "outliers": lambda x, generator: _with(x, generator, torch.finfo(x.dtype).max ** 0.4),
    "sixty orders": _over_sixty_orders,
    "strides": _strided,
}


def sources(program, sizes, kind):
    """New tensors for all the program's sources, of which the inputs are of this kind."""
    given = {number: source.make(sizes) for number, source in program.sources().items()}
    for number, source in program.sources("input").items():
        if source.dtype.is_floating_point or kind == "strides":
            given[number] = KINDS[kind](given[number], torch.Generator().manual_seed(source.seed))
    return given


class UndefinedError(Exception):
    """PyTorch has no answer for these values, or one that depends on the processor."""


def _magnitudes(x):
    is_float = torch.is_tensor(x) and x.is_floating_point()
    return x.double().abs().nan_to_num(0, 0) if is_float else x


def _may_overflow(target, args, kwargs):
    """Whether finite terms may add up to infinity in some order, or with fused multiplications."""
    name = target.overloadpacket.__name__
    if "attention" in name:
        # With fewer keys than a vector has lanes, the fused kernel takes a row of NaN for empty.
        if args[1].shape[-2] < 16 and not all(x.isfinite().all() for x in args[:2]):
            raise UndefinedError
        bound = _magnitudes(args[0]) @ _magnitudes(args[1]).mT
    elif name == "native_layer_norm":  # PyTorch then gives 0 or NaN, by where the outlier lies
        bound = _magnitudes(args[0]).square().sum(-1)
    elif name in PRODUCTS and args[0].is_floating_point():
        bound = target(*map(_magnitudes, args), **kwargs)
    else:
        return False
    return bool((bound > torch.finfo(torch.promote_types(args[0].dtype, torch.float32)).max).any())


class _Defined(TorchDispatchMode):
    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        result = target(*args, **(kwargs or {}))
        if target in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default):
            x, dtype = args[target is torch.ops.aten.copy_.default], result.dtype
            if x.is_floating_point() and not dtype.is_floating_point and dtype is not torch.bool:
                limits = torch.iinfo(dtype)
                if not ((x.double() > limits.min - 1.0) & (x.double() < limits.max + 1.0)).all():
                    raise UndefinedError
        if _may_overflow(target, args, kwargs or {}):
            raise UndefinedError
        return result


def _shaken(x, dtype, generator):
    limits = torch.finfo(dtype)
    size = limits.eps * (64 if dtype.itemsize > 2 else 1)
    return x.double() * (1 + size * torch.randn(x.shape, generator=generator, dtype=torch.float64))


def _disturbed(program, given, generator):
    def disturb(number, value, operands):
        line = program.lines[number]
        if line.kind in ROUNDING and value.is_floating_point():
            dtype = value.dtype
            wide = [_shaken(x, dtype, generator) if x.is_floating_point() else x for x in operands]
            exact = _shaken(line.function(*wide), dtype, generator)
            underflow = torch.finfo(dtype).tiny * torch.rand(
                exact.shape, generator=generator, dtype=torch.float64
            )
            value.copy_(exact + underflow * exact.sign())
        elif ".amax(" in line.text or ".amin(" in line.text:
            # Which of 0 and -0 is the extreme depends on the width of PyTorch's vectors.
            value.copy_(
                value.where((value != 0) | _some(value, generator, 0.5), -value)
                if value.is_floating_point()
                else value
            )

    return program.run(given, disturb)


def references(program, sizes, kind, count):
    """Eager's value for each line, and then those of the disturbed runs."""
    generator = torch.Generator().manual_seed(0)
    try:
        with _Defined():
            eager = program.run(sources(program, sizes, kind))
        return eager, *(
            _disturbed(program, sources(program, sizes, kind), generator) for _ in range(count)
        )
    except (RuntimeError, IndexError) as error:
        raise UndefinedError from error


def misfits(actual, expected, *others):
    """Where `actual` is not what eager gives, and rounding does not explain it."""
    runs = np.stack([expected, *others]).astype(np.float64)
    with np.errstate(all="ignore"):
        alike = (runs == runs[0]) | (np.isnan(runs) & np.isnan(runs[0]))
        spread = np.where(
            alike, 0, np.nan_to_num(np.abs(runs - runs[0]), nan=np.inf, posinf=np.inf)
        ).max(0)
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        return ~(same | np.isinf(spread) | (np.abs(actual - runs[0]) <= MARGIN * spread))
