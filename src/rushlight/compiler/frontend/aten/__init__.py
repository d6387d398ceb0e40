"""Maps PyTorch's ATen and prims operators onto the graph, with one module of rules per family."""

from rushlight.compiler.frontend.aten import (  # noqa: F401 (importing a family registers it)
    activations,
    attention,
    bits,
    convolution,
    creation,
    data_dependent,
    distances,
    divisors,
    dropout,
    grid_sampling,
    indexing,
    joining,
    normalization,
    padding,
    patches,
    pointwise,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    repeats,
    resampling,
    scalars,
    searching,
    segments,
    softmax,
    sorting,
    special,
    strides,
    updates,
    views,
)
from rushlight.compiler.frontend.aten.lowering import lower
from rushlight.compiler.frontend.aten.promotion import dtype_of
from rushlight.compiler.frontend.aten.registry import RuleError, UnsupportedError

__all__ = ["RuleError", "UnsupportedError", "dtype_of", "lower"]
