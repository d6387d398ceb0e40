"""Builds complex nodes from real ones, and takes them apart."""

from rushlight.compiler.graph import Node, build
from rushlight.compiler.graph.ops import complex_parts
from rushlight.compiler.lowering.complex.functions import Pair, filled


def compose(real: Node, imaginary: Node) -> Node:
    return real.graph.add(complex_parts.Compose(), *build.broadcast(real, imaginary))


def parts_of(z: Node) -> Pair:
    """A real tensor has zeros for its imaginary part."""
    if not z.dtype.is_complex:
        return Pair(z, filled(z, 0))
    return Pair(*(z.graph.add(complex_parts.Part(imaginary), z) for imaginary in (False, True)))


def conjugate(z: Node) -> Node:
    return z.graph.add(complex_parts.Conjugate(), z) if z.dtype.is_complex else z


def as_pairs(z: Node) -> Node:
    return z.graph.add(complex_parts.AsPairs(), z)


def from_pairs(x: Node) -> Node:
    return x.graph.add(complex_parts.FromPairs(), x)


def written_through(view: complex_parts.ComplexView, base: Node, value: Node) -> Node:
    """`base`, after `value` is written to that view of it."""
    match view:
        case complex_parts.Part(imaginary=True):
            return compose(parts_of(base).real, value)
        case complex_parts.Part():
            return compose(value, parts_of(base).imaginary)
        case complex_parts.Conjugate():
            return conjugate(value)
    return as_pairs(value) if value.dtype.is_complex else from_pairs(value)
