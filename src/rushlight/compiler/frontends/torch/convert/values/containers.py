"""Subscripts and `in`, where the key is dynamic: `layers[i]`, `cache[n]`, `x[kept]`."""

from collections.abc import Callable
from typing import Any

import torch

from rushlight.compiler.frontends.torch.convert.values import sequences
from rushlight.compiler.frontends.torch.convert.values.lists import (
    NUMBER_TYPES,
    DynamicSequence,
    as_index,
)
from rushlight.compiler.frontends.torch.convert.values.text import has_numbers

_SEQUENCES = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)


class _Key:
    """Stands in a dict or a set for a dynamic key, which has no hash."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Keyed:
    """A dict or a set. A dynamic key is compared with each that is there, and that may branch."""

    def __init__(self, held: Any) -> None:
        self._held = held

    def key(self, key: Any) -> Any:
        if not has_numbers(key) and _Key not in map(type, self._held):
            return key
        for known in self._held:
            if key == (known.value if type(known) is _Key else known):
                return known
        return _Key(key) if has_numbers(key) else key

    def __contains__(self, key: Any) -> bool:
        return self.key(key) in self._held

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._held[self.key(key)]
        except KeyError as error:
            error.args = (key,) if has_numbers(key) else error.args
            raise

    def __setitem__(self, key: Any, value: Any) -> None:
        self._held[self.key(key)] = value

    def __delitem__(self, key: Any) -> None:
        del self._held[self.key(key)]


def keyed_method(method: Any) -> Callable[..., Any]:
    """For one such as `dict.get`, which takes a key first."""
    return lambda key, *rest: method(_Keyed(method.__self__).key(key), *rest)


class _Indexed:
    """A list or a tensor."""

    def __init__(self, held: Any) -> None:
        self._held = held

    def _key(self, key: Any) -> Any:
        if isinstance(self._held, torch.Tensor):
            if type(key) is tuple:
                return tuple(map(self._key, key))
            return sequences.as_tensor(key) if isinstance(key, DynamicSequence) else key
        size = len(self._held)
        if isinstance(key, slice):
            start, stop = (_clamped(as_index(x), size) for x in (key.start, key.stop))
            return slice(start, stop, key.step)
        if not isinstance(position := as_index(key), torch.SymInt):
            return position
        position = self._in_range(position)
        return next((n for n in range(size - 1) if position == n), size - 1)

    def _in_range(self, position: Any) -> Any:
        size = len(self._held)
        if position < -size or position >= size:
            raise IndexError(f"{type(self._held).__name__} index out of range")
        return position % size

    def __contains__(self, item: Any) -> bool:
        return item in self._held

    def __getitem__(self, key: Any) -> Any:
        held = self._held
        if isinstance(held, list | tuple) and isinstance(key := as_index(key), torch.SymInt):
            kinds = set(map(type, held))
            if len(kinds) == 1 and (
                dtype := NUMBER_TYPES.get(kinds.pop())
            ):  # a table needs no branch
                return torch.tensor(held, dtype=dtype)[self._in_range(key)].item()
        held, key = self._selected(key)
        return held if key is ... and held is not self._held else held[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        held, key = self._selected(key)
        held[key] = value

    def _selected(self, key: Any) -> tuple[Any, Any]:
        """PyTorch takes no dynamic integer beside other indices, so those are applied first."""
        key = self._key(key)
        if type(key) is not tuple or torch.SymInt not in map(type, key):
            return self._held, key
        first, rest = [], []
        for index in key:
            is_mask = isinstance(index, torch.Tensor) and index.dtype in (torch.bool, torch.uint8)
            if type(index) in (int, torch.SymInt):
                first.append(index)
            elif index is None or index is ... or type(index) is bool:
                first += [...] if index is ... else []
                rest.append(index)
            else:
                first += [slice(None)] * (index.ndim if is_mask else 1)
                rest.append(index)
        return self._held[tuple(first)], tuple(rest) or ...

    def __delitem__(self, key: Any) -> None:
        del self._held[self._key(key)]


def _clamped(bound: Any, size: int) -> Any:
    """A slice's bound, so that it has few values."""
    is_dynamic = isinstance(bound, torch.SymInt)
    return torch.sym_max(torch.sym_min(bound, size), -size - 1) if is_dynamic else bound


def container(value: Any) -> Any:
    if isinstance(value, dict | set | frozenset):
        return _Keyed(value)
    return _Indexed(value) if isinstance(value, (torch.Tensor, *_SEQUENCES)) else value
