"""`rushlight weights list`."""

from pathlib import Path
from typing import Annotated

import typer

from rushlight.cli.options import AsJson
from rushlight.cli.terminal import print_json, print_table
from rushlight.report.wording import format_count, format_size


def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .ptd, .rush, .safetensors or .npz file.")
    ],
    as_json: AsJson = False,
) -> None:
    """List a file's entries, as they are stored.

    \b
    Example:
      rushlight weights list model.ptd
    """
    from rushlight.cli import tensor_files

    tensors = tensor_files.read(file)
    total = sum(tensor.data.nbytes for tensor in tensors.values())
    if as_json:
        entries = [
            {
                "key": key,
                "dtype": layout and layout.dtype,
                "shape": layout and layout.sizes,
                "dim_order": layout and layout.dim_order,
                "bytes": data.nbytes,
            }
            for key, (layout, data) in tensors.items()
        ]
        print_json({"count": len(entries), "bytes": total, "entries": entries})
        return
    rows = [
        (key, layout or "blob", format_size(data.nbytes)) for key, (layout, data) in tensors.items()
    ]
    print_table(rows, heading=("key", "type", "size"))
    print(f"{format_count(len(rows), 'entry', 'entries')}, {format_size(total)}")
