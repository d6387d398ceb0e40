"""Compares an entry of one weight file with that of another, bit for bit."""

import math
from typing import Any

import numpy as np

from rushlight.errors import FormatError
from rushlight.ptd.tensor_files import Tensor

_STEP = 1 << 20  # elements that are compared at once


def compare_entries(left: Tensor | None, right: Tensor | None) -> dict[str, Any] | None:
    if left is None or right is None:
        return {"kind": "only_in_second" if left is None else "only_in_first"}
    one, other = left.layout_or_bytes(), right.layout_or_bytes()
    sizes = left.data.nbytes, right.data.nbytes
    is_array = not (one.fault(sizes[0]) or other.fault(sizes[1]))
    is_alike = (one.dtype, one.sizes) == (other.dtype, other.sizes) if is_array else one == other
    if not is_alike or sizes[0] != sizes[1]:
        return {"kind": "layout", "first": str(one), "second": str(other)}
    if not is_array:
        left, right = left._replace(layout=None), right._replace(layout=None)
    return _compare_values(left, right)


def _compare_values(left: Tensor, right: Tensor) -> dict[str, Any] | None:
    one, other = (tensor.elements("An entry").reshape(-1) for tensor in (left, right))
    try:
        dtype, largest = left.array("An entry").dtype, 0.0
    except FormatError:  # the type needs ml_dtypes, so only the bits can be compared
        dtype, largest = one.dtype, math.nan
    changed = 0
    for start in range(0, one.size, _STEP):
        parts = one[start : start + _STEP], other[start : start + _STEP]
        differs = parts[0] != parts[1]
        changed += int(np.count_nonzero(differs))
        with np.errstate(invalid="ignore", over="ignore"):
            before, after = (part[differs].view(dtype).astype(np.float64) for part in parts)
            largest = float(np.max(np.abs(before - after), initial=largest))
    if not changed:
        return None
    is_measured = left.layout is not None and math.isfinite(largest)
    return {
        "kind": "values",
        "changed": changed,
        "elements": one.size,
        "max_difference": largest if is_measured else None,
    }
