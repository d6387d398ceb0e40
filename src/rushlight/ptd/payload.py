"""Turns an array, a torch tensor or bytes into what an entry stores, without copying it."""

import hashlib
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.errors import InputError
from rushlight.format.flat_tensor.container_writer import chunks
from rushlight.format.flat_tensor.layout import SCALAR_TYPES, Layout, scalar_type_number

_SAMPLE_SIZE = 512  # bytes; a multiple of every element's size


class Payload(NamedTuple):
    """`elements`, taken in row-major order, are the entry's bytes."""

    elements: NDArray[Any]
    layout: Layout | None

    def sample(self) -> tuple[int, bytes]:
        """Equal for equal bytes, and cheap: most payloads are told apart without being read."""
        first = self.elements.flat[: _SAMPLE_SIZE // self.elements.itemsize]
        return self.elements.nbytes, b"".join(chunks(first))

    def digest(self) -> bytes:
        hasher = hashlib.sha256()
        for piece in chunks(self.elements):
            hasher.update(piece)
        return hasher.digest()


def make_payload(data: object, layout: Layout | None) -> Payload:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    if torch is not None and isinstance(data, torch.Tensor):
        array, own_layout = _from_torch(torch, data)
    elif isinstance(data, np.ndarray | np.generic):
        array = np.asarray(data)
        own_layout = Layout(array.dtype.name, array.shape, _memory_order(array))
    else:
        return Payload(_from_buffer(data), layout)
    layout = layout or own_layout
    if layout.sizes == array.shape and layout.has_valid_order:
        array = array.transpose(layout.dim_order)
    return Payload(array, layout)


def _memory_order(array: NDArray[Any]) -> list[int]:
    """The order in which the array is dense, so that it is written as it lies; else row-major."""
    axes = list(range(array.ndim))
    if array.flags.c_contiguous:
        return axes
    order = sorted(axes, key=lambda axis: -array.strides[axis])
    return order if array.transpose(order).flags.c_contiguous else axes


def _from_buffer(data: Any) -> NDArray[Any]:
    try:
        view = memoryview(data)
    except TypeError:
        raise InputError(
            f"Expected a NumPy array, a torch tensor or bytes, but got {type(data).__name__}."
        ) from None
    return np.frombuffer(view, np.uint8) if view.c_contiguous else np.asarray(view)


def _from_torch(torch: Any, tensor: Any) -> tuple[NDArray[Any], Layout]:
    dtype = str(tensor.dtype).removeprefix("torch.")
    scalar_type_number(dtype)  # refuses a type that the format lacks
    if tensor.is_meta or tensor.is_nested or tensor.layout != torch.strided:
        raise InputError("A sparse, nested or meta tensor has no dense data to store.")
    tensor = tensor.detach().cpu().resolve_neg()
    if tensor.is_quantized:
        array = tensor.int_repr().numpy()
    else:
        # NumPy lacks some types, but has an integer of each size.
        array = tensor.view(getattr(torch, f"int{8 * SCALAR_TYPES[dtype].size}")).numpy()
    order = _memory_order(array) if array.shape == tensor.shape else None
    return array, Layout(dtype, tensor.shape, order)
