"""The tensors that a model keeps from call to call."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rushlight.errors import ShapeError
from rushlight.runtime import _native, arrays
from rushlight.runtime.arrays import Array
from rushlight.runtime.signature import format_shape


class State(Mapping[str, Array]):
    """A model's state by name. Reading copies a tensor out, and assigning copies one in."""

    def __init__(self, handle: _native.Handle) -> None:
        self._handle = handle
        self._tensors = {
            name: (index, dtype, shape)
            for index, (name, dtype, shape) in enumerate(handle.states())
        }

    def __getitem__(self, name: str) -> Array:
        index, dtype, shape = self._tensors[name]
        stored = np.empty(shape, arrays.stored_type(dtype))
        self._handle.read_state(index, stored)
        return arrays.show(stored, dtype)

    def __setitem__(self, name: str, value: Any) -> None:
        self.update({name: value})

    def update(self, values: Mapping[str, Any]) -> None:
        """Copy several tensors in. If any is refused, none is changed."""
        checked = [self._check(name, value) for name, value in values.items()]
        for index, stored in checked:
            self._handle.write_state(index, stored)

    def _check(self, name: str, value: Any) -> tuple[int, Array]:
        index, dtype, shape = self._tensors[name]
        array = arrays.as_array(value, name, dtype)
        if array.shape != shape:
            raise ShapeError(
                f"The value for {name} has shape {format_shape(array.shape)}, "
                f"but that state has shape {format_shape(shape)}."
            )
        return index, arrays.convert(array, name, dtype)

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        tensors = (
            f"{name}: {dtype}{format_shape(shape)}"
            for name, (_, dtype, shape) in self._tensors.items()
        )
        return f"<State {{{', '.join(tensors)}}}>"
