"""Random bits, from a counter-based generator: each element is a function of a key and its place.

So the bits do not depend on which thread computes them, or on how often fusion has that done.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, DType, Shape, TensorType
from rushlight.compiler.symbolic import Facts, Size

KEY_TYPE = TensorType(DType.INT64, (2,))

_ROUNDS = 10
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_WORD = 0xFFFFFFFF
_PLACE_BITS = 48  # of a counter's 64; the rest number the layers


def philox(counter: Any, draw: Any, seed: Any) -> tuple[Any, Any, Any, Any]:
    """The four words of Philox4x32-10 (Salmon and others, 2011), whose key is `seed`.

    The arguments are int64 arrays or loop IR, and hold two words each, the first in the low half.
    """

    def halves(x: Any) -> tuple[Any, Any]:
        return x & _WORD, (x >> 32) & _WORD

    (a, b), (c, d), key = halves(counter), halves(draw), halves(seed)
    for _ in range(_ROUNDS):
        low_a, high_a = halves(a * _MULTIPLIERS[0])
        low_c, high_c = halves(c * _MULTIPLIERS[1])
        a, b, c, d = high_c ^ b ^ key[0], low_c, high_a ^ d ^ key[1], low_a
        key = (key[0] + _KEY_STEPS[0]) & _WORD, (key[1] + _KEY_STEPS[1]) & _WORD
    return a, b, c, d


def random_bits(seed: Any, draw: Any, layer: Any, place: Any) -> Any:
    low, high, _, _ = philox((layer << _PLACE_BITS) + place, draw, seed)
    return (high << 32) | low


@dataclass(frozen=True, eq=False)
class RandomKey(Operator):
    """The model's seed and the number of its next draw, which is another each time that it runs.

    A draw of no `elements` takes no number, since PyTorch skips some of those, and the check must
    give it the same numbers in the same order.
    """

    has_effect = True
    elements: Size

    def infer(self, facts: Facts) -> TensorType:
        return KEY_TYPE


@dataclass(frozen=True, eq=False)
class RandomBits(Operator):
    """64 random bits for each element. The operands are a key, and a layer of rank 0.

    Each layer below 65,536 has other bits, for a distribution that needs more than one set.
    """

    shape: Shape

    def infer(self, facts: Facts, key: TensorType, layer: TensorType) -> TensorType:
        assert (key, layer) == (KEY_TYPE, TensorType(DType.INT64, ()))
        return TensorType(DType.INT64, self.shape)

    def evaluate(self, result: TensorType, key: Array, layer: Array) -> Array:
        places = np.arange(math.prod(result.static_shape), dtype=np.int64)
        return np.reshape(random_bits(key[:1], key[1:], layer, places), result.static_shape)
