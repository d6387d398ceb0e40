"""A cache for transformers' models that holds a row for each token, as growing state does."""

from typing import Any, TypeAlias

import torch
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicCache, DynamicLayer

from rushlight.errors import CompileError

# By state name: the tokens `[length]`, and keys and values `[length, groups, head_dim]`.
Past: TypeAlias = dict[str, torch.Tensor]
TOKENS = "tokens"

# A sliding window is kept whole, so that the cache can be cut anywhere. The mask applies it.
_PLAIN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer")


def require_plain_cache(model: PreTrainedModel) -> None:
    """Raises CompileError if the model's own cache holds anything but keys and values."""
    try:
        kinds = {type(layer).__name__ for layer in DynamicCache(config=model.config).layers}
    except KeyError as error:
        kinds = {str(error)}
    others = sorted(kinds.difference(_PLAIN_LAYERS))
    if others or getattr(model, "_is_stateful", False):
        raise CompileError(
            f"{type(model).__name__} keeps {' and '.join(others) or 'recurrent'} state between "
            "tokens, but a language model compiles only if its cache is each token's keys and "
            "values. To run it with no cache, pass a module that calls it with use_cache=False."
        )


class RowCache(DynamicCache):
    """Gives attention the past with the new tokens, and collects the new tokens' `rows`."""

    def __init__(self, past: Past) -> None:
        super().__init__()
        self.past, self.rows = past, Past()

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.past[TOKENS].shape[0]

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0

    def update(
        self,
        key_states: torch.Tensor,
        value_states: torch.Tensor,
        layer_idx: int,
        *_: Any,
        **__: Any,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        while len(self.layers) <= layer_idx:
            self.layers.append(DynamicLayer())  # type: ignore[no-untyped-call]
        # A model whose layers share keys reads them from the layer that made them.
        layer = self.layers[layer_idx]
        assert isinstance(layer, DynamicLayer)
        layer.keys = self._append(f"keys.{layer_idx}", key_states)
        layer.values = self._append(f"values.{layer_idx}", value_states)
        layer.is_initialized = True
        return layer.keys, layer.values

    def _append(self, name: str, new: torch.Tensor) -> torch.Tensor:
        """Both are `[1, groups, tokens, head_dim]`."""
        if name in self.rows:
            raise CompileError(f"it writes {name} twice in one call.")
        rows = self.rows[name] = new.squeeze(0).transpose(0, 1)
        whole = torch.cat([self.past[name], rows]) if name in self.past else rows
        return whole.transpose(0, 1).unsqueeze(0)
