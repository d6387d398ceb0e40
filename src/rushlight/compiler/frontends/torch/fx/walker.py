"""Builds our graph from one of PyTorch's, node by node."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas, sites
from rushlight.compiler.frontends.torch.capture import training_mode
from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.fx import (
    aliasing,
    arbitrary_signs,
    custom_operators,
    dispatch,
    mutation,
)
from rushlight.compiler.frontends.torch.fx.higher_order import HIGHER_ORDER
from rushlight.compiler.frontends.torch.patches import twins
from rushlight.compiler.frontends.torch.sympy_translation import (
    SCALAR_FUNCTIONS,
    Translator,
    require_exact_quotient,
)
from rushlight.compiler.frontends.torch.tensors import dtype_of
from rushlight.compiler.graph import DType, Graph, Node, TensorType, build
from rushlight.compiler.lowering.references import (
    Reference,
    UntrackedViewError,
    as_references,
    read,
)
from rushlight.compiler.lowering.refusals import TRAINING, Refusals, is_training
from rushlight.compiler.lowering.registry import UnsupportedError
from rushlight.compiler.site import Site
from rushlight.compiler.symbolic import Kind, Size, UndecidedError, interval
from rushlight.sizes.size_text import ParseError

_STORAGE_OFFSET = torch.ops.aten.sym_storage_offset.default
_NUMBER_KINDS = {int: Kind.INTEGER, float: Kind.FLOAT, bool: Kind.BOOLEAN}


@dataclass
class Walk:
    """What the walkers of a graph and of its subgraphs share."""

    translate: Translator
    prefix: str
    follows_views: bool  # needless if nothing is written to
    compares_shapes: bool
    literal: Callable[[Graph, torch.Tensor], Node]
    held: set[torch.fx.Node]  # the placeholders of the model's own tensors
    visible_choices: set[torch.fx.Node] = field(default_factory=set)
    choices: list[Guard] = field(default_factory=list)
    sees_strides: bool = False
    refusals: Refusals = field(default_factory=Refusals)
    # Each pair of our size and PyTorch's that is not plainly equal, and where it first arose.
    differences: dict[tuple[Size, Size], Site] = field(default_factory=dict)


class Walker:
    """Its values are a `Reference` for each tensor, numbers, expressions, and lists of those."""

    def __init__(self, walk: Walk, graph: Graph, autocast: bool = False) -> None:
        self.walk, self.graph, self.autocast = walk, graph, autocast

    def run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        self.prepare(module)
        values: dict[torch.fx.Node, Any] = {}
        given, outer = iter(inputs), self.graph.facts.site
        ignored = _assertions_on_layout(module.graph)
        for node in module.graph.nodes:
            if node.op == "placeholder":
                values[node] = next(given)
            elif node.op == "get_attr":
                values[node] = self.attribute(node)
            elif node.op == "output":
                return torch.fx.map_arg(node.args[0], values.__getitem__)
            elif node not in ignored:
                with self.graph.at(sites.site_of(node, self.walk.prefix, outer)):
                    values[node] = self._visit(node, values)
        raise AssertionError("a graph ends with its output")

    def prepare(self, module: torch.fx.GraphModule) -> None:
        twins.restore(module.graph)
        if self.walk.follows_views:
            choices = aliasing.visible_choices(module.graph, self.walk.sees_strides)
            self.walk.visible_choices |= choices

    def attribute(self, node: torch.fx.Node) -> Any:
        value: Any = reduce(getattr, str(node.target).split("."), node.graph.owning_module)
        # Export leaves the constants of a body where they are.
        return Reference(self.walk.literal(self.graph, value)) if torch.is_tensor(value) else value

    def call(self, module: torch.fx.GraphModule, inputs: Sequence[Any], graph: Graph) -> list[Any]:
        """Runs the body of a branch or a loop in `graph`, from nodes to nodes."""
        tensors = as_references(inputs)
        results = read(Walker(self.walk, graph, self.autocast).run(module, tensors))
        if any(isinstance(tensor, Reference) and tensor.writes for tensor in tensors):
            raise UnsupportedError("its body writes to a tensor from outside; return the new value")
        return results if isinstance(results, list) else [results]

    def inline(self, module: torch.fx.GraphModule, inputs: Sequence[Any], autocast: bool) -> Any:
        return Walker(self.walk, self.graph, autocast).run(module, inputs)

    def _visit(self, node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        fake = node.meta.get("val")
        try:
            value = self._evaluate(node, values)
            if isinstance(value, list) and isinstance(fake, list) and len(value) != len(fake):
                raise UnsupportedError(f"it would give {len(value)} results, and not {len(fake)}")
            if node.users and not isinstance(value, list):
                self._compare(read(value), fake)
            return value
        except (UnsupportedError, UntrackedViewError, UndecidedError, ParseError) as error:
            # What reads a tensor that was refused need not be listed with it.
            refused = (x.meta.get("val") for x in node.all_input_nodes)
            if not self.walk.refusals or all(
                map(_is_representable, internals.leaves_of([*refused]))
            ):
                self.walk.refusals.add(self.graph.facts.site, str(error))
        except Exception:
            if not self.walk.refusals:  # otherwise a stand-in may be the cause
                raise
        return as_references(self._stand_in(fake))

    def _evaluate(self, node: torch.fx.Node, values: dict[torch.fx.Node, Any]) -> Any:
        target: Any = node.target
        args: Any = torch.fx.map_arg(node.args, values.__getitem__)
        kwargs: Any = torch.fx.map_arg(node.kwargs, values.__getitem__)
        if target is operator.getitem:
            return args[0][args[1]]
        name = sites.operator_name(target)
        if internals.is_higher_order(target):
            if name not in HIGHER_ORDER:
                raise UnsupportedError("this kind of control flow is not supported")
            return as_references(HIGHER_ORDER[name](self, node, *args, **kwargs))
        if not internals.is_operator(target):
            function = SCALAR_FUNCTIONS.get(name.strip("_").removeprefix("sym_"))
            if function is None or any(isinstance(arg, Reference) for arg in args):
                raise UnsupportedError("it is a Python function, and not an operator")
            if not self.walk.compares_shapes and (parts := _floor_division(node)):
                require_exact_quotient(self.graph.facts, *torch.fx.map_arg(parts, values.get))
            return function(*args)
        arguments = schemas.named_arguments(target, args, kwargs)
        if schemas.is_custom(target):
            return self.call_custom(target, arguments, node.meta.get("val"))
        if is_training(name, arguments) and training_mode.is_mistake(node):
            raise UnsupportedError(TRAINING)
        if arbitrary_signs.are_returned(node):
            raise UnsupportedError(arbitrary_signs.REASON)
        if internals.schema(target).is_mutable:
            return mutation.mutate(target, arguments, partial(dispatch.lower, self.graph))[0]
        result = self._lower(node, read(args), {key: read(x) for key, x in kwargs.items()})
        if varies := aliasing.resizes_by_layout(node):
            aliasing.require_same_resizing(
                self.graph.facts, node, args[0].read().shape, result.shape
            )
        if varies or node in self.walk.visible_choices or name.startswith("as_strided"):
            sources = aliasing.stride_sources(node, self.walk.held)
            self.walk.sees_strides |= any(x.op == "placeholder" for x in sources)
        if node in self.walk.visible_choices:
            strides = [*map(self.walk.translate, node.all_input_nodes[0].meta["val"].stride())]
            shape = args[0].read().shape
            facts = self.graph.facts
            known = len(facts.constraints)
            aliasing.require_same_choice(facts, node, shape, strides, result.shape)
            self.walk.choices += (
                Guard(x.condition, x.site, False) for x in facts.constraints[known:]
            )
        bases = mutation.viewed_operands(node, self._example) if self.walk.follows_views else []
        if not bases:
            return as_references(result)
        parts = result if isinstance(result, list | tuple) else [result]
        views = [
            Reference(part, None if base is None else values[base])
            for part, base in zip(parts, bases, strict=True)
        ]
        return views if parts is result else views[0]

    def _example(self, number: Any) -> Any:
        """Its value at the sizes for which this graph was traced."""
        value = self.graph.facts.examples(self.walk.translate.attempt(number))
        return value if isinstance(value, int | float) else internals.example_of(number)

    def _lower(self, node: torch.fx.Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self.autocast and internals.has_kernel(node.target, "AutocastCPU"):
            dtype = dtype_of(internals.leaves_of(node.meta["val"])[0].dtype)
            args = _autocast(args, dtype)
            kwargs = {key: _autocast(value, dtype) for key, value in kwargs.items()}
        traced = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
        return dispatch.lower(self.graph, node.target, tuple(args), kwargs, traced)

    def call_custom(self, target: Any, arguments: dict[str, Any], fake: Any) -> Any:
        given = {name: read(value) for name, value in arguments.items()}
        result, updates = custom_operators.call_host(
            self.graph, target, given, fake, self.walk.translate
        )
        written = internals.leaves_of(
            [arguments[name] for name in schemas.written_arguments(target)]
        )
        for tensor, update in zip(filter(None, written), updates, strict=True):
            tensor.write(update)
        return as_references(result)

    def _compare(self, ours: Any, fake: Any) -> None:
        translate = self.walk.translate
        if not isinstance(ours, Node):
            if isinstance(fake, internals.SYMBOLIC_NUMBERS):
                translate.learn(fake, ours)
            return
        if not torch.is_tensor(fake):
            return
        if (ours.dtype, ours.rank) != (dtype_of(fake.dtype), fake.dim()):
            raise UnsupportedError(
                f"it would give {ours.type}, where PyTorch gives {fake.dtype} of rank {fake.dim()}"
            )
        for size, theirs in zip(ours.shape, fake.shape, strict=True):
            translate.learn(theirs, size)
            if not self.walk.compares_shapes and isinstance(theirs, torch.SymInt):
                continue
            expected = translate.attempt(theirs)
            if isinstance(size, int) and isinstance(expected, int) and size != expected:
                raise UnsupportedError(f"it would give {ours.type}, where PyTorch has {expected}")
            if self.walk.compares_shapes and expected is not None and size != expected:
                self.walk.differences.setdefault((size, expected), self.graph.facts.site)

    def type_of(self, fake: torch.Tensor) -> TensorType:
        """PyTorch's type for a tensor, with a new symbol for any size that means nothing yet."""
        sizes = map(self.walk.translate.attempt, fake.shape)
        shape = [
            self.graph.facts.fresh("size", interval.NATURAL) if n is None else n for n in sizes
        ]
        dtype = dtype_of(fake.dtype) if _is_representable(fake) else DType.FLOAT32
        return TensorType(dtype, tuple(shape))

    def _stand_in(self, fake: Any) -> Any:
        """A value of the right type, so that the walk can go on to find what else is refused."""
        if isinstance(fake, list | tuple):
            return [self._stand_in(item) for item in fake]
        if torch.is_tensor(fake):
            kind = self.type_of(fake)
            return build.full(self.graph, kind.shape, 0, kind.dtype)
        if isinstance(fake, internals.SYMBOLIC_NUMBERS):
            number = _NUMBER_KINDS[type(internals.example_of(fake))]
            return self.graph.facts.fresh("number", interval.UNBOUNDED, number)
        return fake


def _assertions_on_layout(graph: torch.fx.Graph) -> set[torch.fx.Node]:
    """The nodes that only assert something of where a view starts, as export adds for `x[n:]`."""
    ignored: set[torch.fx.Node] = set()
    for query in graph.find_nodes(op="call_function", target=_STORAGE_OFFSET):
        users = {user for comparison in query.users for user in comparison.users}
        if all(user.target is torch.ops.aten._assert_scalar.default for user in users) and all(
            isinstance(user.meta.get("val"), torch.SymBool | bool) for user in query.users
        ):
            ignored |= {query, *query.users, *users}
    return ignored


def _floor_division(node: torch.fx.Node) -> Any:
    """The operands, if an exported program may have made this node of `a // b`."""
    if node.target is not math.floor or "//" not in (node.meta.get("stack_trace") or "//"):
        return None
    quotient: Any = node.args[0]
    return quotient.args if getattr(quotient, "target", None) is operator.truediv else None


def _is_representable(fake: Any) -> bool:
    try:
        return not torch.is_tensor(fake) or dtype_of(fake.dtype) is not None
    except UnsupportedError:
        return False


def _autocast(value: Any, dtype: DType) -> Any:
    if isinstance(value, list):
        return [_autocast(item, dtype) for item in value]
    eligible = isinstance(value, Node) and value.dtype.is_float and value.dtype is not DType.FLOAT64
    return build.cast(value, dtype) if eligible and dtype.is_float else value
