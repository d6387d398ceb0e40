"""Writes a method's signature, with its shapes and constraints as a person would state them."""

from collections.abc import Iterable, Sequence

from rushlight.compiler.graph import Graph, Node, Shape
from rushlight.compiler.signature.declaration import Declaration, Port
from rushlight.compiler.symbolic import Condition, Expr, Facts, Size, expr, is_fresh
from rushlight.compiler.symbolic.printer import format_size
from rushlight.format.executable import signature


def stored_shape(port: Port, node: Node) -> Shape:
    """An input's shape as it was declared, and then the last axis of 2 if it is complex."""
    return (*port.shape, *node.shape[len(port.shape) :])


def describe(
    declaration: Declaration,
    general: Graph,
    result: signature.Tree,
    output_names: Sequence[str],
    conditions: Iterable[Condition],
    cases: Sequence[str],
    ordered: bool,
    contiguous: bool,
) -> signature.Signature:
    """`conditions` are those of the accepted sizes, and `cases` says where other code runs."""
    facts = general.facts
    # A bound of the general case may not hold in another, so with cases only its equalities apply.
    unified = Facts()
    equalities = expr.Substitution({s: facts.simplify(s) for s in facts.eliminated})

    def dimension(size: Size) -> int | str:
        size = unified.simplify(equalities(size)) if cases else facts.simplify(size)
        if any(map(is_fresh, expr.symbols_in(size))):
            return "?"
        return size if isinstance(size, int) else format_size(size)

    def spec(
        name: str, node: Node, shape: Sequence[Size], number: Expr | None = None
    ) -> signature.TensorSpec:
        value = None if number is None else dimension(number)
        return signature.TensorSpec(name, node.dtype.value, tuple(map(dimension, shape)), value)

    interface, inputs = declaration.interface, []
    leaves: list[signature.Tree] = [signature.Constant(leaf.value) for leaf in interface.leaves]
    for at, (port, node) in enumerate(zip(declaration.ports, general.inputs, strict=True)):
        shape = stored_shape(port, node)
        leaves[port.leaf] = signature.Flat(at, port.number is not None, shape != port.shape)
        inputs.append(spec(port.name, node, shape, port.number))
    outputs = zip(output_names, general.outputs, strict=True)
    remaining = iter(leaves)
    return signature.Signature(
        tuple(
            signature.ParameterSpec(p.name, p.tree.to_tree(remaining, ordered), p.keyword_only)
            for p in interface.parameters
        ),
        result,
        tuple(inputs),
        tuple(spec(name, node, node.shape) for name, node in outputs),
        tuple(_readable(declaration, [unified.simplify(equalities(c)) for c in conditions])),
        tuple(cases),
        tuple(interface.collected) if ordered and len(interface.collected) > 1 else (),
        contiguous,
    )


def _readable(declaration: Declaration, conditions: Iterable[Condition]) -> list[str]:
    """The conditions on the inputs that the others do not imply."""
    kept = [
        condition
        for condition in dict.fromkeys(conditions)
        if isinstance(condition, Expr) and not any(map(is_fresh, expr.symbols_in(condition)))
    ]
    for _ in ("forwards", "backwards"):
        facts, needed = Facts(), []
        for symbol in declaration.examples:
            facts.declare(symbol)
        for condition in kept:
            if not facts.proves(condition):
                facts.require(condition)
                needed.append(condition)
        kept = needed[::-1]
    return [format_size(condition) for condition in kept]
