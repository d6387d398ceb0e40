"""Writes a method's signature, with its shapes and constraints as a person would state them."""

from collections.abc import Iterable, Sequence
from typing import Any

from rushlight.compiler.frontend.declaration import Declaration
from rushlight.compiler.frontend.lowering import Lowered
from rushlight.compiler.graph.graph import Node
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Condition, Expr, Size
from rushlight.compiler.symbolic.facts import Facts, is_fresh
from rushlight.compiler.symbolic.printer import format_size


def signature(
    declaration: Declaration,
    general: Lowered,
    conditions: Iterable[Condition],
    cases: Sequence[str],
    ordered: bool,
    contiguous: bool,
) -> dict[str, Any]:
    """`conditions` are those of the accepted sizes, and `cases` says where other code runs."""
    facts = general.graph.facts
    # A bound of the general case may not hold in another, so with cases only its equalities apply.
    unified = Facts()
    equalities = expr.Substitution({s: facts.simplify(s) for s in facts.eliminated})

    def dimension(size: Size) -> int | str:
        size = unified.simplify(equalities(size)) if cases else facts.simplify(size)
        if any(map(is_fresh, expr.symbols_in(size))):
            return "?"
        return size if isinstance(size, int) else format_size(size)

    def entry(name: str, node: Node, shape: Sequence[Size]) -> dict[str, Any]:
        return {"name": name, "dtype": node.dtype.value, "shape": [*map(dimension, shape)]}

    inputs, leaves = [], [{"constant": leaf.value} for leaf in declaration.interface.leaves]
    for at, (port, node) in enumerate(zip(declaration.ports, general.graph.inputs, strict=True)):
        leaves[port.leaf] = {"tensor" if port.number is None else "number": at}
        value = {} if port.number is None else {"value": dimension(port.number)}
        inputs.append(entry(port.name, node, port.shape) | value)
    outputs = zip(general.output_names, general.graph.outputs, strict=True)
    needs = ["contiguous inputs"] * contiguous + ["keys in the example's order"] * ordered
    remaining, collected = iter(leaves), declaration.interface.collected
    return {
        "parameters": [
            {
                "name": p.name,
                "keyword_only": p.keyword_only,
                "tree": p.tree.to_json(remaining, ordered),
            }
            for p in declaration.interface.parameters
        ],
        "result": general.result,
        **({"keyword_order": collected} if ordered and len(collected) > 1 else {}),
        **({"contiguous": True} if contiguous else {}),
        "description": {
            "inputs": inputs,
            "outputs": [entry(name, node, node.shape) for name, node in outputs],
            "constraints": _readable(
                declaration, [unified.simplify(equalities(c)) for c in conditions]
            ),
            **({"needs": needs} if needs else {}),
            **({"cases": list(cases)} if cases else {}),
        },
    }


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
