"""The shapes of the recurrent operators' results, at a dynamic length.

PyTorch finds them by running every step, which fixes the length.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch


def _stateful(
    x: torch.Tensor, states: Sequence[torch.Tensor], *settings: Any
) -> tuple[torch.Tensor, ...]:
    *_, bidirectional, _batch_first = settings
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    return x.new_empty(*x.shape[:2], width), *(state.new_empty(state.shape) for state in states)


def _one_state(x: torch.Tensor, state: torch.Tensor, *settings: Any) -> tuple[torch.Tensor, ...]:
    return _stateful(x, [state], *settings)


RESULTS: dict[Any, Callable[..., tuple[torch.Tensor, ...]]] = {
    torch.ops.aten.lstm.input: _stateful,
    torch.ops.aten.gru.input: _one_state,
    torch.ops.aten.rnn_tanh.input: _one_state,
    torch.ops.aten.rnn_relu.input: _one_state,
}
