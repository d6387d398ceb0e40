"""Says where a checkpoint's tensors lie in those of the model, where transformers moves them.

It renames some as it loads them, and stacks the experts of a layer into one tensor.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _KeepingViews(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        copies = function in (torch.Tensor.contiguous, torch.Tensor.clone)
        return args[0] if copies else function(*args, **(kwargs or {}))


def checkpoint_layout(model: Any) -> dict[str, Any]:
    """For each such tensor of the model, its `shape` and its `pieces`.

    A piece is a key of the checkpoint, and the offset, shape and strides of its elements.
    """
    tensors = {name: torch.empty(x.shape, device="meta") for name, x in model.state_dict().items()}
    names = {id(tensor): name for name, tensor in tensors.items()}
    loading = importlib.import_module("transformers.core_model_loading")
    with _KeepingViews():
        saved = loading.revert_weight_conversion(model, dict(tensors))
    layout: dict[str, Any] = {}
    for key, piece in saved.items():
        name = names.get(id(piece if piece._base is None else piece._base))
        if name is not None and (key != name or piece is not tensors[name]):
            entry = layout.setdefault(name, {"shape": tensors[name].shape, "pieces": []})
            entry["pieces"].append([key, piece.storage_offset(), piece.shape, piece.stride()])
    return layout
