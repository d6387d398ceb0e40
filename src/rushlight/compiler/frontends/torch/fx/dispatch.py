"""Lowers one call of an operator, by its rule or else by one of PyTorch's decompositions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.fx import meta_tensors
from rushlight.compiler.frontends.torch.fx.decomposition import Decomposition
from rushlight.compiler.frontends.torch.fx.releases import as_installed
from rushlight.compiler.frontends.torch.tensors import dtype_of
from rushlight.compiler.graph import Graph, Node, build
from rushlight.compiler.lowering import overflow, rules  # noqa: F401 (`rules` fills RULES)
from rushlight.compiler.lowering.complex.rules import NOT_FOR_COMPLEX, rule_for_complex
from rushlight.compiler.lowering.promotion import result_type
from rushlight.compiler.lowering.refusals import RANDOM, refusal
from rushlight.compiler.lowering.registry import RULES, Rule, RuleError, UnsupportedError
from rushlight.compiler.symbolic import Expr, UndecidedError
from rushlight.errors import RushlightError, ShapeError

# Decompositions that go deeper than this are going round in a circle.
_DEEPEST = 12


def lower(
    graph: Graph, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], traced: object = None
) -> Any:
    """The value of `target(*args, **kwargs)`: a node, a number, None, or a sequence of those.

    Tensors among the arguments are nodes of `graph`, and symbolic numbers are expressions. `traced`
    is PyTorch's tensor for the first argument. An operator that reads strides is refused without.
    """
    rule = RULES.get(target.name())
    if rule is not None and rule.needs_contiguous and not internals.is_contiguous(traced):
        raise UnsupportedError(
            "it reads the memory of a tensor that is not known to be contiguous; "
            "clone it first, with torch.contiguous_format"
        )
    try:
        # A decomposition may pass a number on to an operator that is stricter than the one called.
        if overflow.checks_numbers(target.name()) and not _has_complex([*args, *kwargs.values()]):
            with _blaming_rule(graph, target):
                given = schemas.named_arguments(target, args, kwargs)
                named = {name: _converted(graph, value) for name, value in given.items()}
                overflow.require_numbers_fit(graph, target.name(), named)
        return _lower(graph, 0, target, args, kwargs)
    except UndecidedError as error:
        raise UnsupportedError(f"it must know {error}") from error


def _lower(
    graph: Graph, depth: int, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    is_complex = _has_complex([*args, *kwargs.values()])
    if (rule := (rule_for_complex if is_complex else RULES.get)(target.name())) is not None:
        with _blaming_rule(graph, target):
            result = rule.function(*_bind(graph, rule, target, args, kwargs))
        if result is not NotImplemented:
            return result
    name = schemas.name_of(target)
    if reason := refusal(name):
        raise UnsupportedError(reason)
    is_composite = internals.has_kernel(target, "CompositeImplicitAutograd")
    if torch.Tag.nondeterministic_seeded in target.tags and not is_composite:
        raise UnsupportedError(RANDOM)
    failures = []
    for function in meta_tensors.decompositions_of(target) if depth < _DEEPEST else ():
        try:
            decomposition = Decomposition(graph, partial(_lower, graph, depth + 1))
            return decomposition.run(function, args, kwargs)
        except (RuleError, ShapeError, UndecidedError):
            raise
        except UnsupportedError as error:
            failures.append(error)
        except Exception as error:  # It is PyTorch's code, which may ask for data or a fixed size.
            summary = str(error).partition("\n")[0]
            failures.append(UnsupportedError(f"PyTorch cannot decompose {name} here: {summary}"))
            failures[-1].__cause__ = error
    if failures:
        raise failures[0]
    if is_complex:
        raise UnsupportedError(NOT_FOR_COMPLEX.format(name if depth else "it"))
    raise UnsupportedError(f"there is no rule or decomposition for {name if depth else 'it'}")


def _has_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_complex, value))
    if isinstance(value, Node):
        return value.dtype.is_complex
    return value.is_complex if isinstance(value, torch.dtype) else isinstance(value, complex)


@contextmanager
def _blaming_rule(graph: Graph, target: Any) -> Iterator[None]:
    try:
        yield
    except (RushlightError, UndecidedError, UnsupportedError):
        raise
    except Exception as error:
        raise RuleError(
            f"A fault in Rushlight, and not in the model, stops it from compiling "
            f"{graph.facts.site}. Its rule for {target.name()} raised {type(error).__name__}: "
            f"{error}\nPlease report this. Until it is fixed, write that step with other "
            "operators, or wrap it with torch.library.custom_op."
        ) from error


def _bind(
    graph: Graph, rule: Rule, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Any]:
    """The arguments as a rule takes them."""
    named = {}
    for name, given in schemas.named_arguments(target, args, kwargs).items():
        if isinstance(given, torch.layout) and given is not torch.strided:
            raise UnsupportedError("sparse tensors are not supported")
        if name not in schemas.STORAGE_ARGUMENTS:
            named[name] = _converted(graph, given)
    bound = list(as_installed(schemas.name_of(target), named).values())
    if rule.takes_graph:
        return [graph, *bound]
    if not any(isinstance(x, Node | list) for x in bound):  # A number may stand for a tensor.
        bound[0] = build.full(graph, (), bound[0], result_type(bound[0]))
    return bound


def _converted(graph: Graph, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_converted(graph, item) for item in value]
    if isinstance(value, torch.dtype):
        return dtype_of(value)
    return graph.facts.simplify(value) if isinstance(value, Expr) else value
