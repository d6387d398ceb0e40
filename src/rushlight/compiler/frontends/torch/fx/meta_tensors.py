"""Runs the decompositions of PyTorch on tensors that have symbolic sizes and no data."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental import _config, symbolic_shapes
from torch.utils._sympy import numbers as _numbers

from rushlight.compiler.frontends.torch.internals import Interceptor, finite, formula, has_kernel


def decompositions_of(operator: Any) -> list[Callable[..., Any]]:
    """PyTorch's definitions of an operator in terms of others, the most faithful first."""
    table = importlib.import_module("torch._decomp").decomposition_table
    composite = "CompositeImplicitAutograd"
    found = [operator.decompose] if has_kernel(operator, composite) else []
    return [*found, table[operator]] if operator in table else found


class MetaTensor(torch.Tensor):
    """A contiguous tensor with no data, for use while operators are `intercepted`."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    reference: Any

    @classmethod
    def __torch_dispatch__(cls, operator: Any, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(f"{operator} needs the data of a tensor")

    @classmethod
    def of(cls, shape: list[Any], dtype: torch.dtype, reference: Any) -> "MetaTensor":
        tensor: MetaTensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=dtype, device=torch.device("cpu")
        )
        torch._C._set_throw_on_mutable_data_ptr(tensor)
        tensor.reference = reference
        return tensor

    def become(self, other: "MetaTensor") -> None:
        with torch._C._DisableTorchDispatch():
            self.data = other
        self.reference = other.reference


@contextlib.contextmanager
def intercepted(handle: Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]) -> Iterator[None]:
    """Within, `handle` is called in place of every operator, composite ones included."""

    class Mode(Interceptor):
        intercept = staticmethod(handle)  # type: ignore[assignment]

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return False  # Skipping would import it.

    with (
        torch.inference_mode(),
        _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
        Mode(),
    ):
        yield


class Symbols:
    """Makes symbolic numbers, and tells what code that used them has relied on."""

    def __init__(self) -> None:
        self._environment = symbolic_shapes.ShapeEnv(duck_shape=False, specialize_zero_one=False)
        self._reported: set[sympy.Basic] = set()

    def integer(self, example: int | None, low: float, high: float) -> Any:
        """Without an example, a question that the range does not answer raises an error."""
        environment = self._environment
        number: Any
        if example is None:
            number = environment.create_unbacked_symint()
        else:
            sources = importlib.import_module("torch._dynamo.source")
            source = sources.ConstantSource(f"size{len(environment.var_to_range)}")
            dynamic = symbolic_shapes.DimDynamic.DYNAMIC
            symbol = environment.create_unspecified_symbol(example, source, dynamic)
            number = environment.create_symintnode(symbol, hint=example)
        ends = _numbers.int_oo
        environment.constrain_symbol_range(
            formula(number),
            -ends if finite(low) is None else low,
            ends if finite(high) is None else high,
        )
        return number

    def real(self) -> Any:
        return self._environment.create_unbacked_symfloat()

    def new_conditions(self) -> list[sympy.Basic]:
        environment = self._environment
        deferred = (x for group in environment.deferred_runtime_asserts.values() for x in group)
        conditions: list[Any] = [*environment.guards, *deferred]
        found = [x.expr for x in conditions if x.expr not in self._reported]
        self._reported.update(found)
        return found
