"""Removes from results what PyTorch's documentation leaves unspecified."""

from collections.abc import Sequence

import torch

from tests.conformance.samples import Entry, Sample

UNINITIALISED = (
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
)
# Of equal elements, these may give the position of any. The value is where `dim` is passed.
TIES = {"topk": 2, "kthvalue": 2, "median": 1, "nanmedian": 1, "mode": 1, "sort": 1, "argsort": 1}


def specified(
    entry: Entry, sample: Sample, inputs: Sequence[torch.Tensor], results: list[torch.Tensor]
) -> list[torch.Tensor]:
    if entry.name in UNINITIALISED:
        return [torch.zeros_like(x) for x in results]
    if entry.name == "pca_lowrank":  # a pair of singular vectors may have either sign
        left, values, right = results
        return [values, left * values.unsqueeze(-2) @ right.mT, left.mT @ left, right.mT @ right]
    args, kwargs = sample.arguments(inputs)
    x = args[0]
    has_positions = entry.name == "argsort" or (entry.name in TIES and len(results) == 2)
    if not has_positions or kwargs.get("stable") or not x.dim():
        return results
    place = TIES[entry.name]
    dim = args[place] if len(args) > place else kwargs.get("dim", -1)
    *values, positions = results
    if positions.dim() < x.dim():
        positions = positions.unsqueeze(dim)
    repeats = positions.sort(dim).values.diff(dim=dim) == 0
    return [*values, x.gather(dim, positions), repeats]
