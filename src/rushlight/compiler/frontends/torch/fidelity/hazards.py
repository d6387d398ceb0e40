"""Keeps made-up inputs from the operators that trust them, and would crash or give noise."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod

_TRUSTING = (
    *("embedding_bag", "sparse_coo_tensor", "segment_reduce", "ctc_loss", "pack_padded_sequence"),
    *("inverse", "linalg_inv", "linalg_solve", "cholesky", "sparse_tensor", "sparse_compressed"),
    "roi_align",
)
# Of a singular value to the largest. Only rounding lets PyTorch invert a matrix with a lesser one.
_SINGULAR = 2.0**-44


def guarded(method: TracedMethod) -> AbstractContextManager[object]:
    """Within, such an operator raises `ValueError` for what it would not check itself."""
    programs = (variant.export.program for variant in method.variants)
    names = {schemas.name_of(x) for program in programs for x in internals.targets_of(program)}
    is_exposed = any(word in name for name in names for word in _TRUSTING)
    return Guard() if is_exposed else nullcontext()


class Guard(internals.Interceptor):
    """As `guarded`, for a model whose operators are not known yet."""

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = schemas.name_of(target)
        if any(word in name for word in _TRUSTING) and not _is_valid(
            name, schemas.named_arguments(target, args, kwargs)
        ):
            raise ValueError(f"{name} is given a singular matrix, or indices that are out of range")
        return target(*args, **kwargs)


def _is_valid(name: str, given: dict[str, Any]) -> bool:
    if "embedding_bag" in name:
        offsets, count = given["offsets"].tolist(), len(given["indices"])
        has_end = not given["include_last_offset"] or offsets[-1:] == [count]
        return offsets[:1] == [0] and has_end and _ascend([*offsets, count])
    if "pack_padded_sequence" in name:
        return _are_below(given["lengths"], given["input"].shape[given["batch_first"]] + 1)
    if name in ("cholesky", "linalg_cholesky_ex"):
        return not torch.linalg.cholesky_ex(given["self"].double(), upper=given["upper"]).info.any()
    if name in ("linalg_inv_ex", "_linalg_solve_ex"):
        values = torch.linalg.svdvals(given["A"].double())
        return not (values < values[..., :1] * _SINGULAR).any()
    if name == "roi_align":
        images, regions = given["input"], given["rois"]
        has_pixels = 0 not in images.shape[2:] and bool(regions.isfinite().all())
        return has_pixels and _are_below(regions[:, 0], len(images))
    if "ctc_loss" in name:
        return _are_below(given["targets"], given["log_probs"].shape[-1])
    if name == "segment_reduce":
        rows, lengths = given["data"].shape[given["axis"]], given["lengths"]
        ends = given["offsets"] if lengths is None else lengths.cumsum(-1)
        return all(_ascend([0, *row, rows]) for row in ends.reshape(-1, ends.shape[-1]).tolist())
    if name == "sparse_compressed_tensor" and given["layout"] is torch.sparse_csr:
        starts, columns = given["compressed_indices"].tolist(), given["plain_indices"]
        fits = "size" not in given or _are_below(columns, given["size"][-1])
        fits &= len(starts) == given.get("size", [len(starts) - 1])[0] + 1
        return fits and _ascend(starts) and starts[:1] + starts[-1:] == [0, len(columns)]
    indices, shape = given.get("indices"), given.get("size")
    return indices is None or shape is None or all(map(_are_below, indices, shape))


def _ascend(values: list[int]) -> bool:
    return values == sorted(values)


def _are_below(indices: torch.Tensor, limit: int) -> bool:
    return bool(((indices >= 0) & (indices < limit)).all())
