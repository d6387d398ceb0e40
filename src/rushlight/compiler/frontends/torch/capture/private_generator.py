"""Keeps the eager calls that the compiler makes from advancing the user's random generator."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas


class PrivateGenerator(internals.Interceptor):
    """Within, what would draw from the global generator draws from another."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if internals.is_higher_order(target):  # which would run its bodies with no mode
            args = [partial(self._run, x) if _is_body(x) else x for x in args]
        if (
            not internals.is_operator(target)
            or torch.Tag.nondeterministic_seeded not in target.tags
        ):
            return target(*args, **kwargs)
        if internals.has_kernel(target, "CompositeImplicitAutograd"):  # seen in inference mode
            return self._run(target.decompose, *args, **kwargs)
        if target is torch.ops.aten.native_dropout.default:
            return self._run(_dropout_with_mask, *args, **kwargs)
        is_given = schemas.named_arguments(target, args, kwargs).get("generator") is not None
        if is_given or _taking_generator(target) is None:
            return target(*args, **kwargs)
        return self.draw(target, args, kwargs)

    def _run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)

    def draw(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        names = _names(target)
        given = args[: names.index("generator")] if "generator" in names else args
        return _taking_generator(target)(*given, **kwargs | {"generator": self._generator})


def _is_body(argument: object) -> bool:
    return callable(argument) and not internals.is_operator(argument)


def _names(target: Any) -> list[str]:
    return [entry.name for entry in internals.schema(target).arguments]


@cache
def _taking_generator(target: Any) -> Any:
    """The overload with the same parameters and a generator, which may be the operator itself."""

    def others(overload: Any) -> list[tuple[str, str]]:
        arguments = internals.schema(overload).arguments
        return [(x.name, str(x.type)) for x in arguments if x.name != "generator"]

    overloads = (getattr(target.overloadpacket, key) for key in target.overloadpacket.overloads())
    fitting = (x for x in overloads if "generator" in _names(x) and others(x) == others(target))
    return next(fitting, None)


def _dropout_with_mask(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, ...]:
    """`native_dropout`, which takes no generator."""
    rate = 0 if train is False else p
    kept = torch.full_like(x, rate < 1, dtype=torch.bool)
    if rate in (0, 1):
        return x * kept, kept
    return x * kept.bernoulli_(1 - rate) * (1 / (1 - rate)), kept
