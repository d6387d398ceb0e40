"""The typed SSA graph: nodes, operators, and the tools that read it."""

from rushlight.compiler.graph.graph import (
    Graph,
    Node,
    ancestors,
    divides_integers,
    nested_graphs,
    subgraphs,
    written_paths,
)
from rushlight.compiler.graph.module import Case, Function, Module, Resizable
from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, DType, Shape, TensorType
