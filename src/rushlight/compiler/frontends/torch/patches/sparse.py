"""Traces a sparse tensor as its entries, so that a product costs as much as there are of those.

The model holds a dense stand-in that carries the entries. Nothing reads the stand-in's own values,
and so nothing computes them, unless the model asks for `to_dense`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental import proxy_tensor
from torch.utils import _python_dispatch

from rushlight.errors import CompileError

_ENTRIES, _REAL = "_rushlight_entries", "_rushlight_real"  # attributes of a fake tensor
_METADATA = frozenset(("shape", "size", "dim", "ndim", "numel", "dtype", "device", "is_cuda"))


@torch.library.custom_op("rushlight::sparse_tensor", mutates_args=())
def _sparse_tensor(indices: Tensor, values: Tensor, size: Sequence[int]) -> Tensor:
    """Its name tells the check that the model builds one, from indices that PyTorch trusts."""
    return values.new_zeros(size).index_put(tuple(indices), values, accumulate=True)


_sparse_tensor.register_fake(lambda indices, values, size: values.new_empty(size))


@dataclass(frozen=True)
class _Entries:
    indices: Tensor  # a row for each dimension; entries at the same place add up
    values: Tensor
    shape: Sequence[Any]
    layout: torch.layout = torch.sparse_coo
    is_ordered: bool = False  # whether they are known to be distinct and in row-major order

    def dense(self) -> Tensor:
        return _sparse_tensor(self.indices, self.values, self.shape)  # type: ignore[no-any-return]

    def stand_in(self) -> Tensor:
        tensor = self.dense()
        setattr(tensor, _ENTRIES, self)
        return tensor

    def transposed(self, a: int = 0, b: int = -1) -> "_Entries":
        order = list(range(len(self.shape)))
        order[a], order[b] = order[b], order[a]
        indices = torch.stack([self.indices[axis] for axis in order])
        layout = {torch.sparse_csr: torch.sparse_csc, torch.sparse_csc: torch.sparse_csr}
        shape = [self.shape[axis] for axis in order]
        return _Entries(indices, self.values, shape, layout.get(self.layout, self.layout))

    @cached_property
    def ordered(self) -> "_Entries":
        if self.is_ordered:
            return self
        for index, size in zip(self.indices, self.shape, strict=True):
            is_inside = ((index >= 0) & (index < size)).all()
            torch._assert_async(is_inside, "an index of a sparse tensor is out of range")
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        flat = sum(index * stride for index, stride in zip(self.indices, strides, strict=True))
        places, slots = torch.unique(flat, return_inverse=True)
        values = self.values.new_zeros(places.shape).index_add(0, slots, self.values)
        indices = [places // stride % n for stride, n in zip(strides, self.shape, strict=True)]
        return _Entries(torch.stack(indices), values, self.shape, self.layout, True)

    def times(self, dense: Tensor) -> Tensor:
        """One matrix by any batch, or a stack of matrices by another."""
        if dense.dim() == 1:
            return self.times(dense.unsqueeze(1)).squeeze(-1)
        torch._check(self.shape[-1] == dense.shape[-2])
        *batch, rows, columns = self.indices
        if batch:
            result = dense.new_zeros(*self.shape[:-1], dense.shape[-1])
            terms = dense[(*batch, columns)] * self.values.unsqueeze(1)
            return result.index_put((*batch, rows), terms, accumulate=True)
        result = dense.new_zeros(*dense.shape[:-2], self.shape[0], dense.shape[-1])
        return result.index_add(
            -2, rows, dense.index_select(-2, columns) * self.values.unsqueeze(1)
        )


def _refusal(what: str) -> CompileError:
    return CompileError(
        f"The model uses {what}, which cannot be compiled. A sparse tensor can be built, scaled, "
        "summed, transposed, and multiplied by a dense one. For anything else, call to_dense()."
    )


def _is_sparse(x: Any) -> bool:
    if not isinstance(x, Tensor):
        return False
    is_real = type(x) in (Tensor, torch.nn.Parameter)
    return x.layout is not torch.strided if is_real else _ENTRIES in vars(x) or _REAL in vars(x)


def _entries(x: Tensor) -> _Entries:
    if _ENTRIES in vars(x):
        return getattr(x, _ENTRIES)  # type: ignore[no-any-return]
    with _python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        real = vars(x).get(_REAL, x).detach()
        if real.dense_dim():
            raise _refusal("a sparse tensor with dense dimensions")
        listed = real.to_sparse_coo()
        parts = listed._indices().contiguous(), listed._values().contiguous()
        known = [*real.shape], real.layout, listed.is_coalesced()
    indices, values = map(torch.ops.aten.lift_fresh_copy.default, parts)
    return _Entries(indices, values, *known)


def _coo(
    indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **options: Any
) -> _Entries:
    indices, values = torch.as_tensor(indices).long(), torch.as_tensor(values, dtype=dtype)
    if values.dim() != 1:
        raise _refusal("a sparse tensor with dense dimensions")
    shape = [index.max().item() + 1 for index in indices] if size is None else [*size]
    return _Entries(indices, values, shape, is_ordered=bool(options.get("is_coalesced")))


def _csr(crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any) -> Any:
    starts, columns = torch.as_tensor(crow_indices).long(), torch.as_tensor(col_indices).long()
    if starts.dim() != 1:
        raise _refusal("a batch of CSR matrices")
    rows = torch.repeat_interleave(starts[1:] - starts[:-1], output_size=columns.shape[0])
    size = (starts.shape[0] - 1, columns.max().item() + 1) if size is None else size
    entries = _coo(torch.stack([rows, columns]), values, size, **options)
    return replace(entries, layout=torch.sparse_csr, is_ordered=True)


def _converted(layout: torch.layout, x: Any) -> _Entries:
    if isinstance(x, _Entries):
        return replace(x, layout=layout)
    indices = x.nonzero().t()
    return _Entries(indices, x[tuple(indices)], x.shape, layout, True)


def _product(a: Any, b: Any) -> Tensor:
    if not isinstance(b, _Entries):
        return a.times(b)  # type: ignore[no-any-return]
    if isinstance(a, _Entries):
        raise _refusal("a product of two sparse tensors")
    flipped = b.transposed(-2, -1)
    return flipped.times(a) if a.dim() == 1 else flipped.times(a.mT).mT


def _add_product(x: Tensor, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = _product(a, b) * alpha
    return product if beta == 0 else product + x * beta  # type: ignore[no-any-return]


def _linear(x: Any, weight: Any, bias: Tensor | None = None) -> Tensor:
    product = _product(x, weight.transposed() if isinstance(weight, _Entries) else weight.t())
    return product if bias is None else product + bias


def _on_values(name: str, x: _Entries, *args: Any, **kwargs: Any) -> _Entries:
    return replace(x, values=getattr(x.values, name)(*args, **kwargs))


def _scaled(name: str, a: Any, b: Any) -> _Entries:
    x, factor = (a, b) if isinstance(a, _Entries) else (b, a)
    if isinstance(factor, _Entries):
        raise _refusal("a product of two sparse tensors")
    if isinstance(factor, Tensor) and factor.dim():
        factor = factor.expand(x.shape)[tuple(x.indices)]
    return _on_values(name, x, factor)


def _sum_of_two(a: Any, b: Any) -> Any:
    if not isinstance(a, _Entries):
        return a + b.dense()
    indices, values = torch.cat([a.indices, b.indices], 1), torch.cat([a.values, b.values])
    return _Entries(indices, values, a.shape, a.layout)


def _sum(x: _Entries, dim: Any = None) -> Any:
    axes = range(len(x.shape))
    summed = axes if dim is None else [axes[d] for d in ([dim] if isinstance(dim, int) else dim)]
    if not (kept := [axis for axis in axes if axis not in summed]):
        return x.values.sum()
    indices = torch.stack([x.indices[axis] for axis in kept])
    return _Entries(indices, x.values, [x.shape[axis] for axis in kept])


def _coalesced(x: _Entries) -> _Entries:
    if x.layout not in (torch.sparse_coo, torch.sparse_csr):
        raise _refusal(f"the entries of a tensor in the layout {x.layout}")
    return x.ordered


# By the names of PyTorch's functions, without underscores at either end.
_MAKERS: dict[str, Callable[..., Any]] = {
    "sparse_coo_tensor": _coo,
    "sparse_csr_tensor": _csr,
    **dict.fromkeys(("to_sparse", "to_sparse_coo"), partial(_converted, torch.sparse_coo)),
    "to_sparse_csr": partial(_converted, torch.sparse_csr),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_MAKERS,
    **dict.fromkeys(("mm", "spmm", "dsmm", "sparse_mm", "matmul", "mv", "bmm"), _product),
    "rmatmul": lambda b, a: _product(a, b),
    **dict.fromkeys(("addmm", "sparse_addmm"), _add_product),
    "linear": _linear,
    **dict.fromkeys(("t", "T", "transpose"), _Entries.transposed),
    **{
        name: partial(_on_values, name)
        for name in ("to", "float", "double", "half", "cpu", "detach", "clone", "neg", "type_as")
    },
    **dict.fromkeys(("mul", "rmul"), partial(_scaled, "mul")),
    **dict.fromkeys(("div", "truediv"), partial(_scaled, "div")),
    "add": _sum_of_two,
    **dict.fromkeys(("sum", "sparse_sum"), _sum),
    "coalesce": _coalesced,
    "indices": lambda x: _coalesced(x).indices,
    "values": lambda x: _coalesced(x).values,
    "to_dense": _Entries.dense,
    "layout": lambda x: x.layout,
    "is_sparse": lambda x: x.layout is torch.sparse_coo,
    "is_sparse_csr": lambda x: x.layout is torch.sparse_csr,
}
# These show the entries as they are stored, which is known only of some tensors.
_STORED: dict[str, Callable[..., Any]] = {
    "_indices": lambda x: x.indices,
    "_values": lambda x: x.values,
    "_nnz": lambda x: x.values.shape[0],
}


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = _STORED.get(name) or _FUNCTIONS.get(name.strip("_"))
    if function is None or (name.endswith("_") and not name.endswith("__")):
        raise _refusal(f"{name} on a sparse tensor")
    given = [_entries(x) if _is_sparse(x) else x for x in args]
    try:
        result = function(*given, **kwargs)
    except TypeError as error:
        raise _refusal(f"{name} on a sparse tensor, with these arguments") from error
    return result.stand_in() if isinstance(result, _Entries) else result


def replacement(function: Any, args: Any) -> Any:
    """What is to be called in place of one of PyTorch's functions."""
    name = getattr(function, "__name__", "")
    if name not in _MAKERS and not any(map(_is_sparse, args)):
        return function
    if proxy_tensor.get_proxy_mode() is None:  # it is the tracer that asks, and not the model
        return function
    name = function.__self__.__name__ if name == "__get__" else name
    return function if name in _METADATA else partial(_call, name)


def typed_tensor(original: Any) -> Any:
    """For `torch.sparse.FloatTensor`, which no mode sees."""

    def construct(*args: Any, **kwargs: Any) -> Any:
        has_entries = len(args) > 1 and isinstance(args[0], Tensor)
        return _call("sparse_coo_tensor", *args) if has_entries else original(*args, **kwargs)

    return construct


def remembering_entries(original: Any) -> Any:
    """The fake of a sparse buffer has no entries, so it is told of the real one."""

    def fakify(mode: Any, module: torch.nn.Module) -> Any:
        fakes = original(mode, module)
        held = (
            module.named_parameters(remove_duplicate=False),
            module.named_buffers("", True, False),
        )
        for name, tensor in (*held[0], *held[1]):
            if tensor.layout is not torch.strided:
                setattr(fakes[name], _REAL, tensor)
        return fakes

    return fakify
