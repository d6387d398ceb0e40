"""Builds a tensor from a list of dynamic sizes or of tensors, whose values PyTorch would fix."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.patches import twins
from rushlight.compiler.patching import per_thread, swapped

TYPED = [
    f"{name}Tensor" for name in ("Float", "Double", "Half", "Long", "Int", "Short", "Byte", "Bool")
]


def _elements(data: Any) -> list[Any]:
    if isinstance(data, list | tuple):
        return [x for item in data for x in _elements(item)]
    return [data]


def _is_traced(data: Any) -> bool:
    """Whether it has a number that only the run knows. A lone tensor needs no help."""
    elements = [] if isinstance(data, torch.Tensor) else _elements(data)
    return twins.is_dynamic(elements) or any(isinstance(x, torch.Tensor) for x in elements)


def _natural_type(element: Any) -> torch.dtype:
    if hasattr(element, "dtype") and not isinstance(element, torch.Tensor):  # one of NumPy's
        return getattr(torch, element.dtype.name)  # type: ignore[no-any-return]
    example = element if isinstance(element, torch.Tensor) else internals.example_of(element)
    return torch.result_type(example, example)


def _stacked(data: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    if not _is_traced([data]):
        return torch.tensor(data, dtype=dtype, device=device)
    if isinstance(data, list | tuple):
        return torch.stack([_stacked(item, dtype, device) for item in data])
    if isinstance(data, torch.Tensor):
        return data.detach().reshape(()).to(device, dtype)
    return torch.scalar_tensor(data, dtype=dtype, device=device)


def _tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None, **_: Any) -> Any:
    dtype = dtype or reduce(torch.promote_types, map(_natural_type, _elements(data)))
    return _stacked(data, dtype, device)


def _new_tensor(like: Any, data: Any, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return _stacked(data, dtype or like.dtype, device or like.device)


def _in_old_style(
    original: Any, dtype: torch.dtype, device: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """As in `torch.Tensor([w, h])`. Bare integers, or a `torch.Size`, are the tensor's shape."""
    if kwargs or not args or not _is_traced(args[0] if len(args) == 1 else args):
        return original(*args, **kwargs)
    if isinstance(args[0], list | tuple) and not isinstance(args[0], torch.Size):
        return _stacked(args[0], dtype, device)
    return torch.empty(*args, dtype=dtype, device=device)


def _new(like: Any, *args: Any, **kwargs: Any) -> Any:
    return _in_old_style(like.new, like.dtype, like.device, *args, **kwargs)


def replacement(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What is to be called in place of one of PyTorch's functions."""
    if function is torch.tensor or function is torch.as_tensor or function is torch.asarray:
        if args and hasattr(type(args[0]), "as_traced_tensor"):
            return lambda data, dtype=None, **_: data.as_traced_tensor(
                dtype
            )  # a list of dynamic length
        return _tensor if _is_traced(args[0] if args else kwargs.get("data")) else function
    if function is torch.Tensor.new_tensor:
        return _new_tensor if _is_traced(args[1] if args[1:] else kwargs.get("data")) else function
    return _new if function is torch.Tensor.new else function


def plain_tensor(original: Any) -> Any:
    """For `torch.Tensor.__new__`, which no mode sees."""

    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        if kind is not torch.Tensor:
            return original(kind, *args, **kwargs)
        return _in_old_style(
            partial(original, kind), torch.get_default_dtype(), None, *args, **kwargs
        )

    return staticmethod(new)


def typed_tensor(original: Any) -> Any:
    return partial(_in_old_style, original, original.dtype, None)


@contextmanager
def called_through(owner: object, name: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    """As `replaced`, for a class such as `torch.LongTensor`, which cannot be changed.

    Its stand-in has its full name, since that is all that `x.type(torch.LongTensor)` reads.
    """
    original = getattr(owner, name)
    with per_thread(replace(original), original) as construct:

        class StandIn(type):
            __call__ = staticmethod(construct)

            def __instancecheck__(cls, value: object) -> bool:
                return isinstance(value, original)

            def __getattr__(cls, attribute: str) -> Any:
                return getattr(original, attribute)

        with swapped(owner, name, StandIn(f"{original.__module__}.{name}", (), {})):
            yield
