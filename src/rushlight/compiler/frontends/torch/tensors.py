"""PyTorch's types, tensors and containers, and the one path that each of a model's tensors has."""

import hashlib
from collections.abc import Collection, Hashable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.graph import Array, DType
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.signature.interface import Framework
from rushlight.compiler.signature.pytree import LEAF, TreeSpec, field_names
from rushlight.errors import CompileError

TORCH_DTYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"tensors of {dtype} are not supported")
    return _DTYPES[dtype]


def _stored(tensor: torch.Tensor) -> torch.Tensor:
    """On the CPU, with pairs of reals for complex numbers."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def visible(value: Any) -> Array:
    """A copy, as a compiled model would give it."""
    if not torch.is_tensor(value):
        return np.array(value)
    tensor = _stored(value)
    return np.array((tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy())


def to_numpy(tensor: torch.Tensor) -> Array:
    """A view of the same memory, if that is the CPU's."""
    tensor = _stored(tensor)
    if tensor.dtype is torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(tensor.numpy())


def has_values(tensor: torch.Tensor) -> bool:
    """False for one that is sparse, on the meta device, or only stands for a tensor."""
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return is_plain and tensor.layout is torch.strided and not tensor.is_meta


def identity(tensor: torch.Tensor) -> Hashable:
    if tensor.numel() == 0 or not has_values(tensor):
        return id(tensor)
    signs = tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), signs


def _digest(tensor: torch.Tensor) -> Hashable:
    data = _stored(tensor).contiguous().view(-1).view(torch.uint8).numpy()
    content = hashlib.blake2b(data.data, digest_size=16).digest()
    return tensor.dtype, tensor.shape, content


def _same_values(a: torch.Tensor, b: torch.Tensor) -> bool:
    return has_values(a) and has_values(b) and _digest(a) == _digest(b)


def _span(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


class TensorTable:
    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.unsaved: set[str] = set()
        self.aliases: dict[str, dict[str, None]] = {}  # a tied tensor's later names, in order
        self._paths: dict[Hashable, str] = {}
        self._copies: dict[str, list[torch.Tensor]] = {}

    def path(self, tensor: torch.Tensor, name: str, method: str, *, saved: bool, copy: bool) -> str:
        """The first name that the tensor was seen under, after `method` if another has that name.

        A `copy` may be one of several that stand for the same tensor, as in files that were loaded
        one by one. It is recognised by its name and values.
        """
        key = identity(tensor)
        if key in self._paths:
            if saved and name not in self.tensors:
                self.aliases.setdefault(self._paths[key], {})[name] = None
            return self._paths[key]
        earlier = self.tensors.get(name)
        if copy and earlier is not None and _same_values(earlier, tensor):
            self._copies.setdefault(name, []).append(tensor)
            return self._paths.setdefault(key, name)
        while name in self.tensors:
            name = f"{method}.{name}"
        self.tensors[name] = tensor
        if not saved:
            self.unsaved.add(name)
        return self._paths.setdefault(key, name)

    def copies(self, path: str) -> list[torch.Tensor]:
        return [self.tensors[path], *self._copies.get(path, ())]

    def literal_path(self, tensor: torch.Tensor) -> str:
        """For a tensor that the model's code makes afresh in each trace."""
        key = _digest(tensor)
        if key not in self._paths:
            name = f"constant.{len(self.unsaved)}"
            self._paths[key] = self.path(tensor, name, "constant", saved=False, copy=False)
        return self._paths[key]

    def check_state(self, state: Collection[str], used: set[str]) -> None:
        """Refuses state whose changes PyTorch would show through another tensor."""
        spans = {path: _span(self.tensors[path]) for path in used}
        for path in sorted(state):
            for other in sorted(spans.keys() - {path}):
                first, second = spans[path], spans[other]
                if max(first.start, second.start) < min(first.stop, second.stop):
                    raise CompileError(
                        f"The model writes to {path}, which shares memory with {other}. Register "
                        "one buffer, and take the views of it in the method that uses them."
                    )


PYTORCH = Framework(torch.Tensor, torch.from_numpy, internals.registered_parts)


def from_spec(spec: Any) -> TreeSpec:
    """Our `TreeSpec` for one of PyTorch's."""
    if spec.is_leaf():
        return LEAF
    children = tuple(map(from_spec, spec.children()))
    context = spec.context
    if isinstance(context, type) and (names := field_names(context)):
        return TreeSpec("namedtuple", tuple(names), children, context.__name__)
    if tuple in getattr(spec.type, "__bases__", ()) and (names := field_names(spec.type)):
        return TreeSpec("namedtuple", tuple(names), children, spec.type.__name__)
    # A mapping's context is its keys. Those of a dataclass or a defaultdict are one item of it.
    for keys in (*context, context) if isinstance(context, list) else ():
        if isinstance(keys, list) and len(keys) == len(children):
            return TreeSpec("dict", tuple(keys), children)
    return TreeSpec("list" if spec.type is list else "tuple", tuple(range(len(children))), children)
