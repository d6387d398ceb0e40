"""The rules for calls in which a tensor, a number or a type is complex.

Most rules were written for real numbers, so one is used for complex ones only if it is named here.
Any other operator gets PyTorch's decomposition, or is refused.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.compiler.graph import DType, Node, build
from rushlight.compiler.graph.build import apply, cast
from rushlight.compiler.lowering.axes import broadcastable, resized
from rushlight.compiler.lowering.complex import functions
from rushlight.compiler.lowering.complex.parts import (
    as_pairs,
    compose,
    conjugate,
    from_pairs,
    parts_of,
)
from rushlight.compiler.lowering.promotion import Operand, converted
from rushlight.compiler.lowering.registry import RULES, Rule, UnsupportedError, rule
from rushlight.compiler.lowering.rules import pointwise, products, reductions, views

NOT_FOR_COMPLEX = (
    "{} is not supported for complex numbers; write it with x.real and x.imag, and join the "
    "results with torch.complex"
)

# The operators, with all their overloads, whose usual rule holds for complex numbers.
_SHARED = frozenset(
    """
    alias alias_copy clone _lazy_clone contiguous detach detach_copy lift lift_fresh lift_fresh_copy
    positive resolve_conj resolve_neg view_of device_put to _to_copy convert_element_type type_as
    copy fill full full_like new_full scalar_tensor zeros empty empty_strided empty_permuted ones
    new_zeros new_empty new_empty_strided new_ones zeros_like empty_like ones_like zero eye
    tril triu
    view view_copy reshape _unsafe_view _reshape_copy view_as reshape_as flatten ravel collapse
    collapse_view unflatten split_dim squeeze squeeze_copy unsqueeze unsqueeze_copy permute
    permute_copy transpose transpose_copy swapaxes swapdims t t_copy mT numpy_T expand expand_copy
    expand_as broadcast_to broadcast_in_dim broadcast_tensors repeat tile repeat_interleave slice
    slice_copy narrow narrow_copy select select_copy flip rev unfold unfold_copy diagonal
    diagonal_copy pixel_shuffle pixel_unshuffle channel_shuffle im2col
    as_strided as_strided_copy as_strided_scatter resize resize_as
    cat concat concatenate stack split split_copy split_with_sizes split_with_sizes_copy chunk
    unsafe_chunk unsafe_split unsafe_split_with_sizes tensor_split unbind unbind_copy roll pad
    constant_pad_nd _pad_circular reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d
    index _unsafe_index index_select gather take take_along_dim embedding masked_select nonzero
    nonzero_numpy nonzero_static argwhere index_put _index_put_impl _unsafe_index_put index_add
    index_copy put scatter scatter_add select_scatter slice_scatter diagonal_scatter diag_embed
    fill_diagonal_ masked_scatter
    size sym_size numel sym_numel sym_stride sym_storage_offset sym_is_contiguous
    _assert_tensor_metadata is_nonzero equal
    add sub rsub mul div true_divide neg reciprocal pow square sqrt rsqrt exp exp2 expm1 log log2
    log10 log1p sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh eq ne where
    logical_and logical_or logical_xor logical_not any all sum mean prod cumsum cumprod
    matmul linalg_matmul mm bmm mv dot linear bilinear addmm addmv baddbmm addbmm addr outer ger
    einsum tensordot
    _fft_c2c _fft_c2r fft_fft fft_ifft fft_irfft fft_hfft fft_fft2 fft_ifft2 fft_irfft2 fft_hfft2
    fft_fftn fft_ifftn fft_irfftn fft_hfftn stft istft
    """.split()  # noqa: SIM905
)
_OWN: dict[str, Callable[..., Any]] = {}


def rule_for_complex(name: str) -> Rule | None:
    if name in _OWN:
        return Rule(_OWN[name], takes_graph=False, needs_contiguous=False)
    return RULES.get(name) if name.partition("::")[2].partition(".")[0] in _SHARED else None


def _complex_rule(names: str) -> Callable[[Callable[..., Any]], None]:
    def register(function: Callable[..., Any]) -> None:
        for name in names.split():
            _OWN[name if "::" in name else f"aten::{name}"] = function

    return register


def _require_single_or_double(x: Node) -> None:
    if x.dtype.complex.real is not x.dtype:
        raise UnsupportedError(f"complex numbers cannot be made of {x.dtype.value}; use x.float()")


@rule("complex")
def from_parts(real: Node, imaginary: Node) -> Node:
    _require_single_or_double(real)
    return compose(*broadcastable(real, imaginary))


@rule("polar")
def from_polar(radius: Node, phase: Node) -> Node:
    return from_parts(*functions.polar(*broadcastable(radius, phase)))


@rule("view_as_complex view_as_complex_copy")
def view_as_complex(x: Node) -> Node:
    _require_single_or_double(x)
    return from_pairs(x)


def _magnitude(z: Node) -> Node:
    return functions.magnitude(parts_of(z))


_complex_rule("view_as_real view_as_real_copy")(as_pairs)
_complex_rule("real prims::real")(lambda z: parts_of(z).real)
_complex_rule("imag prims::imag")(lambda z: parts_of(z).imaginary)
_complex_rule("conj _conj conj_physical _conj_physical prims::conj prims::conj_physical")(conjugate)
_complex_rule("mH adjoint matrix_H")(lambda z: conjugate(views.transpose(z)))
_complex_rule("abs prims::abs")(_magnitude)
_complex_rule("angle")(lambda z: functions.angle(parts_of(z)))
_complex_rule("vdot")(lambda a, b: products.matmul(conjugate(a), b))


def _test_parts(joining: str, test: Callable[[Node], Node], z: Node) -> Node:
    return apply(joining, *parts_of(z).map(test))


_complex_rule("isnan")(partial(_test_parts, "or", pointwise.is_nan))
_complex_rule("isinf")(partial(_test_parts, "or", pointwise.is_infinite))
_complex_rule("isfinite prims::isfinite")(partial(_test_parts, "and", pointwise.is_finite))


@_complex_rule("sgn")
def _direction(z: Node) -> Node:
    radius = _magnitude(z)
    is_origin = apply("equal", radius, 0)
    return compose(*parts_of(z).map(lambda part: build.where(is_origin, 0, part / radius)))


@_complex_rule("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(z: Node, mask: Node, value: Operand) -> Node:
    return pointwise.where(mask, converted(z.dtype, value, z)[0], z)


@_complex_rule("view.dtype view_copy.dtype")
def _reinterpret(x: Node, dtype: DType) -> Node:
    if dtype is x.dtype:
        return x
    if dtype.real is not x.dtype.real or not x.rank:
        raise UnsupportedError("a complex tensor can be viewed only as the type of its parts")
    if dtype.is_complex:
        return from_pairs(views.unflatten(x, -1, (-1, 2)))
    return build.reshape(as_pairs(x), resized(x.shape, -1, 2 * x.shape[-1]))


@_complex_rule("linalg_vector_norm")
def _vector_norm(
    z: Node, order: float, dims: reductions.Dims, keep: bool, dtype: DType | None
) -> Node:
    return reductions.vector_norm(_magnitude(cast(z, dtype or z.dtype)), order, dims, keep)


def _variance(overload: str, z: Node, *options: Any) -> Node:
    real, imaginary = (RULES[f"aten::var.{overload}"].function(x, *options) for x in parts_of(z))
    return apply("add", real, imaginary)


def _deviation(overload: str, z: Node, *options: Any) -> Node:
    return apply("sqrt", _variance(overload, z, *options))


def _with_mean(spread: Callable[..., Node], overload: str, z: Node, *options: Any) -> list[Node]:
    dims, _, keep = options
    return [spread(overload, z, *options), reductions.mean(z, dims, keep)]


for _overload in ("correction", "dim"):
    for _name, _spread in (("var", _variance), ("std", _deviation)):
        _complex_rule(f"{_name}.{_overload}")(partial(_spread, _overload))
        _complex_rule(f"{_name}_mean.{_overload}")(partial(_with_mean, _spread, _overload))


def _convolve(name: str, x: Node, weight: Node, bias: Node | None, *options: Sequence[Any]) -> Node:
    (a, b), (c, d) = parts_of(x), parts_of(weight)
    real_bias, imaginary_bias = (None, None) if bias is None else parts_of(bias)

    def real(x: Node, weight: Node, bias: Node | None = None) -> Node:
        result: Node = RULES[f"aten::{name}"].function(x, weight, bias, *options)
        return result

    return compose(real(a, c, real_bias) - real(b, d), real(a, d, imaginary_bias) + real(b, c))


for _name in (
    *(f"conv{rank}d{overload}" for rank in (1, 2, 3) for overload in ("", ".padding")),
    *("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input", "convolution"),
):
    _complex_rule(_name)(partial(_convolve, _name))
