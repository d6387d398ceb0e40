"""`rushlight weights diff`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rushlight.cli.options import AsJson
from rushlight.cli.terminal import print_json, print_table, progress_bar
from rushlight.errors import FormatError
from rushlight.report.wording import format_count

if TYPE_CHECKING:
    from rushlight.cli.tensor_files import Tensor

_STEP = 1 << 20  # elements that are compared at once


def command(
    first: Annotated[Path, typer.Argument(metavar="FIRST", help="A weight file of any format.")],
    second: Annotated[Path, typer.Argument(metavar="SECOND", help="The file to compare it with.")],
    as_json: AsJson = False,
) -> None:
    """Compare two files' entries, bit for bit.

    The order of entries, and of elements in memory, does not count. Exits with 1 if they differ.

    \b
    Example:
      rushlight weights diff base.ptd fine-tune.safetensors
    """
    from rushlight.cli import tensor_files

    left, right = tensor_files.read(first), tensor_files.read(second)
    keys = list(left | right)
    differences = []
    with progress_bar("Comparing", sum(t.data.nbytes for t in left.values())) as progress:
        for done, key in enumerate(keys, 1):
            if difference := _compare(left.get(key), right.get(key)):
                differences.append({"key": key, **difference})
            progress(done, len(keys))

    equal = len(keys) - len(differences)
    if as_json:
        print_json({"equal": equal, "differences": differences})
    else:
        print_table([(each["key"], _explain(each, first, second)) for each in differences])
        print(f"{format_count(equal, 'entry', 'entries')} equal, {len(differences)} different")
    if differences:
        raise typer.Exit(1)


def _compare(left: "Tensor | None", right: "Tensor | None") -> dict[str, Any] | None:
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


def _compare_values(left: "Tensor", right: "Tensor") -> dict[str, Any] | None:
    import numpy as np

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


def _explain(difference: dict[str, Any], first: Path, second: Path) -> str:
    match difference["kind"]:
        case "only_in_first":
            return f"only in {first}"
        case "only_in_second":
            return f"only in {second}"
        case "layout":
            return f"{difference['first']} in {first}, {difference['second']} in {second}"
        case _:
            largest = difference["max_difference"]
            by = "" if largest is None else f", by at most {largest:.3g}"
            return f"{difference['changed']} of {difference['elements']} values differ{by}"
