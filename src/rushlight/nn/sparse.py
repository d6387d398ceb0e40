"""Attention over the columns that a CSR pattern gives each row."""

import math
from typing import Literal, overload

import torch
from torch import Tensor

from rushlight.errors import InputError, RunError, ShapeError

# The eager implementation gathers the rows of at most this many numbers at a time.
_CHUNK = 2**22


@overload
def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset: Tensor,
    columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    return_intermediates: Literal[False] = False,
) -> Tensor: ...


@overload
def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset: Tensor,
    columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    *,
    return_intermediates: Literal[True],
) -> tuple[Tensor, Tensor, Tensor]: ...


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset: Tensor,
    columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    return_intermediates: bool = False,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """`softmax(query @ keyᵀ / √dim) @ value`, where row i sees `columns[offset[i]:offset[i + 1]]`.

    A row with nothing to attend to gives zeros. There is no gradient.

    Args:
        query: `[batch, heads, seq, dim]`.
        key: Of the same shape and type.
        value: Of the same shape and type.
        offset: `[batch, heads, seq + 1]`, int32 or int64.
        columns: `[batch, heads, nnz]`, int32 or int64.
        key_padding_mask: `[batch, seq]`, with 0 for a key that is masked.
        attn_mask: `[seq, seq]`, with 0 for a query and key that are masked.
        return_intermediates: Whether to return the scaled scores, before any mask, and their
            softmax too. Each is `[batch, heads, nnz]`, with 0 for an entry that is in no row.

    Returns:
        The result, `[batch, heads, seq, dim]`, or a tuple of that and the two intermediates.

    Raises:
        ShapeError: The shapes do not fit together.
        RunError: An offset or a column is out of range.
    """
    results: tuple[Tensor, Tensor, Tensor] = torch.ops.rushlight.sparse_attention(
        query, key, value, offset, columns, key_padding_mask, attn_mask
    )
    return tuple(results) if return_intermediates else results[0]  # type: ignore[return-value]


def _check(query: Tensor, *others: Tensor | None) -> None:
    if query.dim() != 4:
        raise ShapeError(f"query has rank {query.dim()}, but must be [batch, heads, seq, dim].")
    batch, heads, seq, dim = query.shape
    sizes = {"batch": batch, "heads": heads, "seq": seq, "dim": dim, "seq + 1": seq + 1}
    layouts = {
        **dict.fromkeys(("key", "value"), ("batch", "heads", "seq", "dim")),
        "offset": ("batch", "heads", "seq + 1"),
        "columns": ("batch", "heads", "nnz"),
        "key_padding_mask": ("batch", "seq"),
        "attn_mask": ("seq", "seq"),
    }
    for (name, layout), x in zip(layouts.items(), others, strict=True):
        if x is None:
            continue
        needed = f"must be [{', '.join(layout)}]"
        if x.dim() != len(layout):
            raise ShapeError(f"{name} has rank {x.dim()}, but {needed}.")
        for size, meaning in zip(x.shape, layout, strict=True):
            try:
                torch._check(size == sizes.get(meaning, size))
            except RuntimeError:
                shapes = f"{name} has shape {list(x.shape)} and query {list(query.shape)}"
                raise ShapeError(f"{shapes}, but {name} {needed}.") from None
        if name in ("key", "value") and not (x.dtype == query.dtype and x.is_floating_point()):
            raise InputError(f"{name} is {x.dtype} and query {query.dtype}: need one float type.")
        if name in ("offset", "columns") and x.dtype not in (torch.int32, torch.int64):
            raise InputError(f"{name} is {x.dtype}, but must be int32 or int64.")


def _entries(offset: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each entry that is in a row: its place in all of `columns`, its row and its column."""
    seq, nnz = offset.shape[2] - 1, columns.shape[2]
    offset = offset.flatten(0, 1).long().contiguous()
    if seq and bool((offset.diff() < 0).any() | (offset < 0).any() | (offset > nnz).any()):
        raise RunError(f"The offsets of sparse attention must not fall, and must be in 0..{nnz}.")
    places = torch.arange(nnz, device=offset.device).repeat(offset.shape[0], 1)
    rows = torch.searchsorted(offset, places, right=True).flatten() - 1
    entries = ((rows >= 0) & (rows < seq)).nonzero().flatten()
    seen = columns.flatten()[entries].long()
    if bool(((seen < 0) | (seen >= seq)).any()):
        raise RunError(f"The columns of sparse attention must be at least 0 and less than {seq}.")
    return entries, rows[entries], seen


@torch.library.custom_op("rushlight::sparse_attention", mutates_args=())
def _operator(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset: Tensor,
    columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    _check(query, key, value, offset, columns, key_padding_mask, attn_mask)
    _, heads, seq, dim = query.shape
    entries, rows, seen = _entries(offset, columns)
    head = entries // max(columns.shape[2], 1)
    flat_rows, flat_seen = head * seq + rows, head * seq + seen
    wide = torch.promote_types(query.dtype, torch.float32)
    queries, keys, values = (x.flatten(0, 2).to(wide) for x in (query, key, value))
    step = _CHUNK // max(dim, 1) + 1
    chunks = list(zip(torch.split(flat_rows, step), torch.split(flat_seen, step), strict=True))

    scores = torch.cat([(queries[i] * keys[j]).sum(1) for i, j in chunks]) / math.sqrt(dim)
    masked = scores
    if key_padding_mask is not None:
        masked = masked.masked_fill(key_padding_mask[head // heads, seen] == 0, -math.inf)
    if attn_mask is not None:
        masked = masked.masked_fill(attn_mask[rows, seen] == 0, -math.inf)
    tops = scores.new_full(queries.shape[:1], -math.inf).scatter_reduce(
        0, flat_rows, masked, "amax"
    )
    powers = (masked - tops[flat_rows]).exp()
    totals = torch.zeros_like(tops).index_add(0, flat_rows, powers)
    weights = (powers / totals[flat_rows]).masked_fill(tops[flat_rows] == -math.inf, 0)

    output = values.new_zeros(values.shape)
    for (i, j), part in zip(chunks, torch.split(weights, step), strict=True):
        output.index_add_(0, i, values[j] * part[:, None])

    def by_entry(x: Tensor) -> Tensor:
        return query.new_zeros(columns.shape).put(entries, x.to(query.dtype))

    return output.view(query.shape).to(query.dtype), by_entry(scores), by_entry(weights)


@_operator.register_fake
def _shapes(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offset: Tensor,
    columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    _check(query, key, value, offset, columns, key_padding_mask, attn_mask)
    empty = query.new_empty
    return empty(query.shape), empty(columns.shape), empty(columns.shape)
