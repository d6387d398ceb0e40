"""Complex arithmetic in loop IR, and the short transforms that longer ones are made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rushlight.compiler.kernels.loop_ir import Value


@dataclass(frozen=True)
class Complex:
    real: Value
    imaginary: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real.multiply_add(other.real, -(self.imaginary * other.imaginary)),
            self.real.multiply_add(other.imaginary, self.imaginary * other.real),
        )

    def map(self, function: Callable[[Value], Value]) -> Complex:
        return Complex(function(self.real), function(self.imaginary))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def times(self, factor: float) -> Complex:
        return Complex(self.real * factor, self.imaginary * factor)

    def plus_times(self, other: Complex, factor: float) -> Complex:
        return Complex(
            other.real.multiply_add(factor, self.real),
            other.imaginary.multiply_add(factor, self.imaginary),
        )

    def minus_and_plus_i_times(self, other: Complex) -> tuple[Complex, Complex]:
        return (
            Complex(self.real + other.imaginary, self.imaginary - other.real),
            Complex(self.real - other.imaginary, self.imaginary + other.real),
        )


def butterfly(points: Sequence[Complex]) -> list[Complex]:
    """The transform of 2 points, of 4, or of an odd number."""
    match points:
        case [a, b]:
            return [a + b, a - b]
        case [a, b, c, d]:
            first, last = (a - c).minus_and_plus_i_times(b - d)
            return [(a + c) + (b + d), first, (a + c) - (b + d), last]
    # Points j and -j meet the same cosine and opposite sines, and so do results k and -k.
    count, half = len(points), range(1, len(points) // 2 + 1)
    sums = {j: points[j] + points[-j] for j in half}
    differences = {j: points[j] - points[-j] for j in half}
    results = [sum(sums.values(), points[0])] * count
    for k in half:
        angles = {j: math.tau * math.remainder(j * k, count) / count for j in half}
        even, odd = points[0], differences[1].times(math.sin(angles[1]))
        for j in half:
            even = even.plus_times(sums[j], math.cos(angles[j]))
            odd = odd.plus_times(differences[j], math.sin(angles[j])) if j > 1 else odd
        results[k], results[-k] = even.minus_and_plus_i_times(odd)
    return results
