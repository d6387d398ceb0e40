"""The safetensors header, so that the base install can map and stream such files in any type."""

import json
import math
from collections.abc import Mapping

from rushlight.errors import FormatError, InputError
from rushlight.format.container_writer import round_up
from rushlight.format.layout import SCALAR_TYPES, Layout

_METADATA = "__metadata__"
_CODES = {
    "bool": "BOOL",
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def parse(data: memoryview, name: str) -> dict[str, tuple[Layout, memoryview]]:
    """The layout and the bytes of each tensor, in the header's order."""
    base = 8 + int.from_bytes(data[:8], "little")
    damaged = f"{name} is truncated or damaged"
    try:
        header = json.loads(bytes(data[8:base]))
        header.pop(_METADATA, None)
        entries = [
            (key, str(entry["dtype"]), entry["shape"], range(*entry["data_offsets"]))
            for key, entry in header.items()
        ]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise FormatError(f"{damaged}: its header cannot be read.") from None

    tensors = {}
    for key, code, shape, span in entries:
        if code not in _DTYPES:
            raise FormatError(f"{key!r} in {name} has the type {code}, which Rushlight lacks.")
        if not 0 <= span.start <= span.stop <= len(data) - base:
            raise FormatError(f"{damaged}: {key!r} lies outside the file.")
        try:
            layout = Layout(_DTYPES[code], shape)
        except InputError as error:
            raise FormatError(f"{key!r} in {name} cannot be read: {error}") from None
        if fault := layout.fault(span.stop - span.start):
            raise FormatError(f"{damaged}: in {key!r}, {fault}.")
        tensors[key] = layout, data[base + span.start : base + span.stop]
    return tensors


def plan(layouts: Mapping[str, Layout]) -> tuple[bytes, list[str]]:
    """The file's header, and the order in which the tensors' row-major bytes must follow it."""
    for key, layout in layouts.items():
        if layout.dtype not in _CODES:
            raise InputError(f"{key!r} is {layout.dtype}, which safetensors cannot hold.")
    if _METADATA in layouts:
        raise InputError(f"safetensors reserves the key {_METADATA}.")
    # The format allows no gaps, so the widest elements go first to keep every tensor aligned.
    order = sorted(layouts, key=lambda key: -SCALAR_TYPES[layouts[key].dtype].size)
    spans, end = {}, 0
    for key in order:
        size = math.prod(layouts[key].sizes) * SCALAR_TYPES[layouts[key].dtype].size
        spans[key], end = (end, end + size), end + size
    header = {
        key: {"dtype": _CODES[layout.dtype], "shape": layout.sizes, "data_offsets": spans[key]}
        for key, layout in layouts.items()
    }
    text = json.dumps(header, separators=(",", ":")).encode()
    text = text.ljust(round_up(len(text), 8))
    return len(text).to_bytes(8, "little") + text, order
