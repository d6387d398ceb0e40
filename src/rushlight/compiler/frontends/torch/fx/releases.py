"""Adjusts a rule's arguments where the installed release of PyTorch means something else."""

from typing import Any

import torch

from rushlight.compiler.graph import DType, Node
from rushlight.compiler.lowering.promotion import result_type
from rushlight.compiler.symbolic import expr

# PyTorch 2.13 truncates the bounds of an int64 range before it counts. Later releases do not.
_TRUNCATES_RANGES = len(torch.arange(0, 1.5, dtype=torch.int64, device="cpu")) == 1
# PyTorch 2.13 clamps uint8 to the low bits of -1, and refuses 256. Later releases ignore both.
_SATURATES_BOUNDS = not torch.zeros((), dtype=torch.uint8, device="cpu").clamp(min=-1)
# Only later releases round the width of `softshrink` to half precision.
_ROUNDS_WIDTH = not torch.nn.functional.softshrink(torch.tensor(0.3, device="cpu").half(), 0.3)


def as_installed(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """`given` has the arguments of the operator `name`, by their names in its schema."""
    if name == "arange" and _TRUNCATES_RANGES and given["dtype"] is DType.INT64:
        return given | {
            k: expr.to_integer(given[k]) for k in given.keys() & {"start", "end", "step"}
        }
    if name in ("clamp", "clip", "clamp_min", "clamp_max") and _SATURATES_BOUNDS:
        dtype = result_type(*(x for x in given.values() if x is not None))
        ends = ("min", expr.maximum, dtype.lowest), ("max", expr.minimum, dtype.highest)
        for key, saturate, end in ends if dtype.is_integer and dtype is not DType.INT64 else ():
            if not isinstance(given.get(key), Node | None):
                given = given | {key: saturate(given[key], end)}
    if name == "softshrink" and _ROUNDS_WIDTH and isinstance(given["lambd"], float):
        return given | {"lambd": given["self"].dtype.hold(given["lambd"])}
    return given
