"""The `torch.fft` family, and the short-time transform and its inverse."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from rushlight.compiler.graph import DType, Graph, Node, build, control_flow
from rushlight.compiler.graph.build import cast
from rushlight.compiler.lowering import fourier
from rushlight.compiler.lowering.axes import require_at_most, resized
from rushlight.compiler.lowering.complex import functions
from rushlight.compiler.lowering.complex.parts import as_pairs, compose, conjugate, parts_of
from rushlight.compiler.lowering.promotion import float_type
from rushlight.compiler.lowering.registry import UnsupportedError, rule
from rushlight.compiler.lowering.rules.joining import pad_in_mode, roll
from rushlight.compiler.lowering.rules.pointwise import divide, multiply
from rushlight.compiler.lowering.rules.views import select, unfold
from rushlight.compiler.symbolic import Scalar, Size, expr

Sizes: TypeAlias = Sequence[Size] | None
Dims: TypeAlias = Sequence[int] | None

_NORMS = ("backward", "ortho", "forward")  # as ATen numbers them for a forward transform
_LEAST_ENVELOPE = 1e-11  # PyTorch's
_UNCOVERED = "The windows of istft add up to 0 at some sample, so it has no inverse there."


def _scale(length: Size, norm: str | None, inverse: bool) -> Scalar:
    if norm == "ortho":
        return expr.divide(1.0, expr.call("sqrt", expr.to_float(length)))
    return expr.divide(1.0, length) if (norm == "forward") != inverse else 1.0


def _fitted(x: Node, axis: int, size: Size) -> Node:
    """Cut short, or filled up with zeros."""
    if x.graph.facts.proves(expr.at_most(size, x.shape[axis])):
        return build.take_range(x, axis, 0, size)
    widths = [(0, size - n if at == axis % x.rank else 0) for at, n in enumerate(x.shape)]
    return build.pad(x, widths)


def _along(signal: str, x: Node, axis: int, length: Size, norm: str | None, inverse: bool) -> Node:
    """One transform. An inverse one is a forward one between conjugates."""
    require_at_most(x.graph.facts, 1, length)
    x = _fitted(x, axis, length // 2 + 1 if signal == "hermitian" else length)
    x = build.move_axis(conjugate(x) if inverse else x, axis, -1)
    parts = (x,) if signal == "real" else parts_of(x)
    result = fourier.transform(signal, length, _scale(length, norm, inverse), *parts)
    if signal != "hermitian":
        result = compose(select(result, 0, 0), select(result, 0, 1))
    return build.move_axis(conjugate(result) if inverse else result, -1, axis)


def _prepared(x: Node, sizes: Sizes, dims: Dims) -> tuple[Node, dict[int, Size]]:
    """The input as floats, and the length of the transform along each axis."""
    x = cast(x, float_type(x))
    if x.dtype.computed is not x.dtype:
        raise UnsupportedError(f"PyTorch has no transform of {x.dtype.value}; use x.float()")
    if dims is None:
        dims = range(x.rank - (x.rank if sizes is None else len(sizes)), x.rank)
    pairs = zip(dims, sizes or [-1] * len(dims), strict=True)
    return x, {dim % x.rank: x.shape[dim] if size == -1 else size for dim, size in pairs}


def _of_complex(z: Node, lengths: dict[int, Size], norm: str | None, inverse: bool) -> Node:
    for axis, length in reversed(lengths.items()):
        z = _along("complex", z, axis, length, norm, inverse)
    return z


def half_spectrum(inverse: bool, x: Node, sizes: Sizes, dims: Dims, norm: str | None) -> Node:
    x, lengths = _prepared(x, sizes, dims)
    return _of_complex(_along("real", x, *lengths.popitem(), norm, inverse), lengths, norm, inverse)


def spectrum(inverse: bool, x: Node, sizes: Sizes, dims: Dims, norm: str | None) -> Node:
    x, lengths = _prepared(x, sizes, dims)
    if x.dtype.is_complex or not lengths:
        return _of_complex(cast(x, x.dtype.complex), lengths, norm, inverse)
    # That of reals at minus a frequency is the conjugate, so half of it is copied.
    half = half_spectrum(inverse, x, sizes, dims, norm)
    last, length = lengths.popitem()
    rest = conjugate(build.take_range(half, last, (length - 1) // 2, (length - 1) // 2, -1))
    for axis, size in lengths.items():
        index = build.iota(x.graph, size)
        rest = build.gather(rest, axis, build.where(index < 1, index, size - index))
    with x.graph.facts.trusting():
        return build.reshape(build.concat([half, rest], last), resized(half.shape, last, length))


def real_signal(inverse: bool, x: Node, sizes: Sizes, dims: Dims, norm: str | None) -> Node:
    x, lengths = _prepared(x, sizes, dims)
    last, length = lengths.popitem()
    if sizes is None or sizes[-1] == -1:
        length = 2 * (length - 1)
    z = _fitted(cast(x, x.dtype.complex), last, length // 2 + 1)
    return _along("hermitian", _of_complex(z, lengths, norm, inverse), last, length, norm, inverse)


def _one_axis(many: partial[Node], x: Node, size: Size | None, dim: int, norm: str | None) -> Node:
    return many(x, None if size is None else [size], [dim], norm)


for _name, _many in {
    "fft": partial(spectrum, False),
    "ifft": partial(spectrum, True),
    "rfft": partial(half_spectrum, False),
    "ihfft": partial(half_spectrum, True),
    "hfft": partial(real_signal, False),
    "irfft": partial(real_signal, True),
}.items():
    rule(f"fft_{_name}")(partial(_one_axis, _many))
    rule(f"fft_{_name}2 fft_{_name}n")(_many)


# A program that was decomposed has these three.
@rule("_fft_c2c")
def complex_to_complex(z: Node, dims: Dims, norm: int, forward: bool) -> Node:
    return spectrum(not forward, z, None, dims, _NORMS[norm if forward else 2 - norm])


@rule("_fft_r2c")
def real_to_complex(x: Node, dims: Dims, norm: int, onesided: bool) -> Node:
    return (half_spectrum if onesided else spectrum)(False, x, None, dims, _NORMS[norm])


@rule("_fft_c2r")
def complex_to_real(z: Node, dims: Sequence[int], norm: int, length: Size) -> Node:
    return real_signal(True, z, [*[-1] * (len(dims) - 1), length], dims, _NORMS[2 - norm])


def _shift(sign: int, x: Node, dims: Dims) -> Node:
    for dim in range(x.rank) if dims is None else dims:
        x = roll(x, [sign * (x.shape[dim] // 2)], [dim])
    return x


rule("fft_fftshift")(partial(_shift, 1))
rule("fft_ifftshift")(partial(_shift, -1))


def _frequencies(
    onesided: bool, graph: Graph, length: Size, spacing: Scalar, dtype: DType | None
) -> Node:
    require_at_most(graph.facts, 0, length)
    steps = build.iota(graph, length // 2 + 1 if onesided else length)
    if not onesided:
        steps = build.where(steps < (length + 1) // 2, steps, steps - length)
    step = 1 / build.full(graph, (), expr.multiply(length, spacing), DType.FLOAT64)
    return multiply(cast(steps, dtype or DType.FLOAT32), step)


rule("fft_fftfreq", takes_graph=True)(partial(_frequencies, False))
rule("fft_rfftfreq", takes_graph=True)(partial(_frequencies, True))


def _framing(
    x: Node, size: Size, hop: Size | None, width: Size | None, window: Node | None
) -> tuple[Size, Node]:
    """The step between frames, and the window in the middle of a frame."""
    facts = x.graph.facts
    hop, width = size // 4 if hop is None else hop, size if width is None else width
    require_at_most(facts, 1, hop)
    require_at_most(facts, 1, width, size)
    window = window or build.full(x.graph, (width,), 1, x.dtype.real)
    facts.unify(window.shape[0], width)
    before = (size - width) // 2
    return hop, build.pad(window, [(before, size - width - before)])


@rule("stft")
def short_time(
    x: Node,
    size: Size,
    hop: Size | None,
    width: Size | None,
    window: Node | None,
    normalised: bool,
    onesided: bool | None,
    as_complex: bool | None,
    align_to_window: bool | None = None,
) -> Node:
    hop, window = _framing(x, size, hop, width, window)
    if align_to_window and width is not None:
        x = pad_in_mode(x, [(size - width) // 2] * 2, "constant", 0)
    frames = multiply(unfold(x, -1, size, hop), window)
    is_real = not frames.dtype.is_complex
    transform = half_spectrum if (is_real if onesided is None else onesided) else spectrum
    z = build.transpose(transform(False, frames, None, [-1], "ortho" if normalised else None))
    return z if (not is_real if as_complex is None else as_complex) else as_pairs(z)


@rule("stft.center")
def centred_short_time(
    x: Node,
    size: Size,
    hop: Size | None,
    width: Size | None,
    window: Node | None,
    centred: bool,
    mode: str,
    *options: bool,
) -> Node:
    x = pad_in_mode(x, [size // 2] * 2, mode, None) if centred else x
    return short_time(x, size, hop, width, window, *options)


def _overlap_add(frames: Node, hop: Size) -> Node:
    """Sums `[..., count, size]` into a signal, in pieces of `hop` that each land on one row."""
    graph, (*batch, count, size) = frames.graph, frames.shape
    pieces = expr.ceil_divide(size, hop)
    rows = count + pieces - 1
    with graph.facts.trusting():
        values = build.reshape(_fitted(frames, -1, pieces * hop), (*batch, count, pieces, hop))
        targets = build.iota(graph, count, 0, 2) + build.iota(graph, pieces, 1, 2)
        zeros = build.full(graph, (*batch, rows, hop), 0, frames.dtype)
        sums = build.scatter(zeros, -2, [targets], values, combine="add")
        return build.reshape(sums, (*batch, rows * hop))


@rule("istft")
def inverse_short_time(
    z: Node,
    size: Size,
    hop: Size | None,
    width: Size | None,
    window: Node | None,
    centred: bool,
    normalised: bool,
    onesided: bool | None,
    length: Size | None,
    as_complex: bool,
) -> Node:
    graph, (*_, bins, count) = z.graph, z.shape
    facts = graph.facts
    hop, window = _framing(z, size, hop, width, window)
    require_at_most(facts, hop, size if width is None else width)
    require_at_most(facts, 1, count)
    if onesided is None:
        onesided = not facts.decide(expr.equal(bins, size))
    facts.unify(bins, size // 2 + 1 if onesided else size)
    transform = spectrum if as_complex else real_signal
    frames = transform(True, build.transpose(z), [size], [-1], "ortho" if normalised else None)

    start = size // 2 if centred else 0
    covered = size + hop * (count - 1) - start
    kept = covered - start if length is None else expr.minimum(length, covered)
    require_at_most(facts, 0, kept)
    signal, envelope = (
        build.take_range(_overlap_add(each, hop), -1, start, kept)
        for each in (multiply(frames, window), build.expand(window * window, (count, size)))
    )
    magnitude = functions.magnitude(parts_of(envelope))
    is_lost = build.reduce("maximum", magnitude < _LEAST_ENVELOPE, [0])
    control_flow.check(graph, expr.equal(build.item(cast(is_lost, DType.INT64)), 0), [_UNCOVERED])
    return _fitted(divide(signal, envelope), -1, kept if length is None else length)
