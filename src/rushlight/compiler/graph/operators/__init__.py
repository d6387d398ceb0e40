"""The operators of the graph, each defined by its type rule and its NumPy evaluation."""

from rushlight.compiler.graph.operators.arithmetic import FUNCTIONS, Bitcast, Cast, Elementwise
from rushlight.compiler.graph.operators.attention import Attention, SparseAttention, SparseSoftmax
from rushlight.compiler.graph.operators.control import (
    Binding,
    Cond,
    HostCall,
    HostTensor,
    Item,
    Result,
    While,
)
from rushlight.compiler.graph.operators.growth import Append
from rushlight.compiler.graph.operators.indexing import Concat, Gather, Pad, Scatter
from rushlight.compiler.graph.operators.products import (
    PANEL_WIDTH,
    Contract,
    Conv,
    Matmul,
    Pack,
    Pool,
)
from rushlight.compiler.graph.operators.quantised import (
    DepthScales,
    IntegerContract,
    QuantiseRows,
    StoreAs,
    WeightCodes,
    WeightScales,
)
from rushlight.compiler.graph.operators.reductions import ArgSort, Normalize, Reduce, Scan, Softmax
from rushlight.compiler.graph.operators.sources import Full, Input, Iota, Literal, Parameter, State
from rushlight.compiler.graph.operators.views import Expand, Permute, Reshape, Slice, View, Windows
from rushlight.compiler.graph.operators.winograd import WinogradConv

__all__ = [
    "FUNCTIONS",
    "PANEL_WIDTH",
    "Append",
    "ArgSort",
    "Attention",
    "Binding",
    "Bitcast",
    "Cast",
    "Concat",
    "Cond",
    "Contract",
    "Conv",
    "DepthScales",
    "Elementwise",
    "Expand",
    "Full",
    "Gather",
    "HostCall",
    "HostTensor",
    "Input",
    "IntegerContract",
    "Iota",
    "Item",
    "Literal",
    "Matmul",
    "Normalize",
    "Pack",
    "Pad",
    "Parameter",
    "Permute",
    "Pool",
    "QuantiseRows",
    "Reduce",
    "Reshape",
    "Result",
    "Scan",
    "Scatter",
    "Slice",
    "Softmax",
    "SparseAttention",
    "SparseSoftmax",
    "State",
    "StoreAs",
    "View",
    "WeightCodes",
    "WeightScales",
    "While",
    "Windows",
    "WinogradConv",
]
