"""What `nn.Transformer` does in inference, without the fused kernels, which cannot be traced."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from rushlight.compiler.patching import replaced


@contextmanager
def unfused() -> Iterator[None]:
    is_fused = torch.backends.mha.get_fastpath_enabled()
    with (
        replaced(torch.nn.TransformerEncoder, "forward", _nested) if is_fused else nullcontext(),
        replaced(torch.backends.mha, "get_fastpath_enabled", lambda _: lambda: False),
    ):
        yield


def _nested(original: Any) -> Any:
    """Where all padding is at the end, the encoder drops those rows, and gives zeros there."""

    def forward(
        self: Any,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Any:
        padding = src_key_padding_mask
        may_nest = getattr(self, "use_nested_tensor", False) and not self.layers[0].training
        if not may_nest or src.dim() != 3 or padding is None or mask is not None:
            return original(self, src, mask, padding, is_causal)
        kept = padding.logical_not()
        beyond = torch.arange(src.shape[1], device=src.device) >= kept.sum(1, keepdim=True)
        nests = (beyond != kept).all() | (not getattr(self, "mask_check", True))
        hidden = beyond if padding.dtype is torch.bool else torch.where(beyond, -torch.inf, 0.0)
        padding = torch.where(nests, hidden.to(padding.dtype), padding)
        dropped = (beyond & nests).unsqueeze(-1)
        x = src.masked_fill(dropped, 0)
        for layer in self.layers:
            x = layer(x, src_mask=None, is_causal=bool(is_causal), src_key_padding_mask=padding)
        x = x.masked_fill(dropped, 0)
        return x if self.norm is None else self.norm(x)

    return forward
