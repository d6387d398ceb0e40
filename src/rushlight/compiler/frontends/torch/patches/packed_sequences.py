"""Traces packed sequences, for which PyTorch reads `batch_sizes` as Python's integers."""

import sys
import traceback
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from rushlight.compiler.frontends.torch import sites
from rushlight.compiler.frontends.torch.patches.twins import twin_of

# An attribute of the tensor `batch_sizes`: its first element, as the trace knows it.
_BATCH = "_rushlight_batch"


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> Any:
    pack = twin_of(torch.ops.aten._pack_padded_sequence.default)
    data, batch_sizes = pack(x, lengths, batch_first)
    setattr(batch_sizes, _BATCH, x.shape[not batch_first])
    torch._check(batch_sizes.shape[0] >= 1)
    torch._check(batch_sizes.shape[0] <= x.shape[batch_first])
    return data, batch_sizes


def _batch_of(batch_sizes: Tensor) -> Any:
    known = getattr(batch_sizes, _BATCH, None)
    return batch_sizes[0].item() if known is None else known


def _pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, length: Any) -> Any:
    pad = twin_of(torch.ops.aten._pad_packed_sequence.default)
    padded, lengths = pad(data, batch_sizes, batch_first, value, length)
    torch._check(lengths.shape[0] == _batch_of(batch_sizes))
    return padded, lengths


class _Lengths:
    """`lengths.numpy()`, which a trace can pack and do nothing else with."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.clone()

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("lengths.numpy() can only be passed to pack_padded_sequence")

    __bool__ = __eq__ = __ne__ = __getitem__ = __len__ = __array__ = _refuse


def _is_about_to_pack() -> bool:
    """Whether the innermost of the model's running functions names the function that packs."""
    codes = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1)))
    code = next((code for code in codes if sites.is_users(code.co_filename)), None)
    return code is not None and "pack_padded_sequence" in (*code.co_names, *code.co_freevars)


def replacement(function: Any, args: Any) -> Any:
    """What is to be called in place of one of PyTorch's functions."""
    if function is Tensor.numpy and _is_about_to_pack():
        return lambda tensor, **_: _Lengths(tensor)
    if function is torch.as_tensor and args and isinstance(args[0], _Lengths):
        return lambda lengths, *rest, **named: function(lengths.tensor, *rest, **named)
    if function is torch._pack_padded_sequence:
        return _pack
    return _pad if function is torch._pad_packed_sequence else function


def recurrent_forward(original: Any) -> Any:
    def forward(self: Any, input: Any, hx: Any = None) -> Any:
        # The layer lists its weights anew on finding fake ones, which would look like state.
        lists = {name: getattr(self, name) for name in ("_flat_weights", "_flat_weight_refs")}
        try:
            return (_run if isinstance(input, PackedSequence) else original)(self, input, hx)
        finally:
            vars(self).update(lists)

    return forward


def _run(layer: Any, sequence: PackedSequence, state: Any) -> Any:
    data, batch_sizes, order, inverse = sequence
    is_lstm = layer.mode == "LSTM"
    if state is None:
        count = layer.num_layers * (1 + layer.bidirectional)
        zeros = partial(data.new_zeros, count, _batch_of(batch_sizes))
        hidden = zeros(layer.proj_size or layer.hidden_size)
        state = [hidden, zeros(layer.hidden_size)] if is_lstm else hidden
    else:
        state = layer.permute_hidden(state, order)
    layer._update_flat_weights()
    operator = twin_of(getattr(torch.ops.aten, layer.mode.lower()).data)
    settings = layer.bias, layer.num_layers, layer.dropout, layer.training, layer.bidirectional
    output, *final = operator(data, batch_sizes, state, layer._flat_weights, *settings)
    last = layer.permute_hidden(tuple(final) if is_lstm else final[0], inverse)
    return PackedSequence(output, batch_sizes, order, inverse), last
