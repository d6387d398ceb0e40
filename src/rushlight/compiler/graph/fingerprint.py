"""A digest of what a graph computes, the same in every process. It ignores sites and dead nodes."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from blake3 import blake3

from rushlight.compiler.graph.graph import Graph, Node
from rushlight.compiler.graph.operator import structure

_SEQUENCES, _SCALARS = (tuple, list), (str, int, Enum)


def digest(*parts: Any) -> bytes:
    """Of nested tuples and lists of strings, bytes, integers, enumerations, None and graphs."""
    pieces: list[bytes] = []
    _encode(parts, pieces)
    return blake3(b"".join(pieces)).digest(16)


def _encode(values: Iterable[Any], pieces: list[bytes]) -> None:
    pieces.append(b"(")
    for value in values:
        if type(value) is int:
            pieces.append(b"%d," % value)
        elif isinstance(value, bytes):
            pieces += b"b%d:" % len(value), value
        elif isinstance(value, _SEQUENCES):
            _encode(value, pieces)
        elif isinstance(value, Graph):
            pieces += b"g", fingerprint(value, exact=True)
        else:
            assert value is None or isinstance(value, _SCALARS), value
            pieces += ascii(value.name if isinstance(value, Enum) else value).encode(), b","
    pieces.append(b")")


def fingerprint(graph: Graph, exact: bool = False) -> bytes:
    """An `exact` one also covers the order of the nodes, and all that is known of the sizes."""
    digests: dict[Node, bytes] = {}
    kinds: dict[Any, bytes] = {}
    effects: list[Node] = []
    for node in graph.live_nodes():
        kind = node.op.key, node.types
        if (own := kinds.get(kind)) is None:
            own = kinds[kind] = digest(node.op.key, structure(node.types))
        # Digests are all of one length, which the turn of an effect never reaches.
        turn = b"%d" % len(effects) if node.op.has_effect else b""
        operands = map(digests.__getitem__, node.operands)
        digests[node] = blake3(b"".join((own, *operands, turn))).digest(16)
        if node.op.has_effect:
            effects.append(node)
    lists = (graph.inputs, graph.outputs, effects, graph.updates, graph.updates.values())
    parts = [[digests[node] for node in nodes] for nodes in lists]
    if exact:
        parts.append(list(digests.values()))
        parts += ([value.digest for value in values] for values in graph.facts.basis)
        parts.append([digest(structure(c.message)) for c in graph.facts.constraints])
    return digest([*map(b"".join, parts)])
