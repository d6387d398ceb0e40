"""The discrete Fourier transform."""

from dataclasses import dataclass

import numpy as np

from rushlight.compiler.graph.operator import Operator
from rushlight.compiler.graph.types import Array, TensorType
from rushlight.compiler.symbolic import Condition, Facts, Scalar, Size

# The prime factors that the kernel has butterflies for, and those that it adds for a fixed length.
SMALL_PRIMES = (2, 3, 5, 7)
LARGER_PRIMES = (11, 13)
# The kernel reads this far past the last entry of its table.
TABLE_MARGIN = 8


@dataclass(frozen=True, eq=False)
class Fourier(Operator):
    """`scale * sum(x[j] * exp(-2 pi i j k / length))` along the last axis.

    | `signal`    | Operands after the table        | Result                      |
    | "complex"   | two parts, `[..., length]`      | `[2, ..., length]`          |
    | "real"      | one, `[..., length]`            | `[2, ..., length // 2 + 1]` |
    | "hermitian" | two, `[..., length // 2 + 1]`   | `[..., length]`             |

    The rest only says how to compute that. If it is `halved`, an even number of reals is treated as
    half as many complex numbers. `padded` is that count, or else the larger size of a convolution
    that replaces the transform, by Bluestein's method. It has only small prime factors.

    The table's two rows are real and imaginary parts. Its columns are the `padded` roots of unity;
    if `halved`, the first `length // 2 + 1` roots of order `length`; for a convolution, its filter
    and the filter's transform, divided by `padded`; and a margin.
    """

    signal: str
    length: Size
    scale: Scalar
    halved: Condition
    padded: Size

    def infer(self, facts: Facts, table: TensorType, *parts: TensorType) -> TensorType:
        assert len(parts) == (1 if self.signal == "real" else 2)
        *rows, _ = parts[0].shape
        if self.signal == "hermitian":
            return table.with_shape(*rows, self.length)
        bins = self.length // 2 + 1 if self.signal == "real" else self.length
        return table.with_shape(2, *rows, bins)

    def evaluate(self, result: TensorType, table: Array, *parts: Array) -> Array:
        assert isinstance(self.length, int) and isinstance(self.scale, int | float)
        x = np.zeros(parts[0].shape, np.complex128)
        x.real, x.imag = parts[0], parts[1] if len(parts) > 1 else 0
        if self.signal == "hermitian":
            return np.fft.hfft(x, self.length) * self.scale
        spectrum = np.fft.rfft(x.real) if self.signal == "real" else np.fft.fft(x)
        return np.stack([spectrum.real, spectrum.imag]) * self.scale
