"""float16 and bfloat16, on all of their values, with and without the processor's conversions."""

import dataclasses

import numpy as np
import pytest

from rushlight.compiler.graph import DType, build, ops
from tests.compiler.sketch import BEST, UNITS, sketch

BITS = np.arange(2**16, dtype=np.uint16).view(np.int16)
SOFT = dataclasses.replace(BEST, name="soft", unit=BEST.unit._replace(converts_float16=False))

pytestmark = [
    pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16], ids=lambda d: d.value),
    pytest.mark.parametrize("target", [*UNITS.values(), SOFT], ids=lambda target: target.name),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


def bitcast(x, dtype):
    return x.graph.add(ops.Bitcast(dtype), x)


def assert_same_bits_or_nan(actual, expected):
    missing = np.isnan(expected.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), missing)
    unsigned = f"u{expected.itemsize}"
    np.testing.assert_array_equal(*(x.view(unsigned)[~missing] for x in (actual, expected)))


def test_every_value_widens_exactly(dtype, target):
    def write(graph):
        return build.cast(bitcast(graph.input(2**16, dtype=DType.INT16), dtype), DType.FLOAT32)

    (wide,) = sketch(write).compile(target).load()(BITS)
    assert_same_bits_or_nan(wide, BITS.view(dtype.numpy).astype(np.float32))


def test_narrowing_rounds_to_nearest_even_at_and_beside_every_tie(dtype, target):
    exact = BITS.view(dtype.numpy).astype(np.float64)
    following = np.roll(exact, -1)
    beyond = np.isinf(following)  # the tie there is half a step above the largest value
    following[beyond] = (2 * exact - np.roll(exact, 1))[beyond]
    ties = ((exact + following) / 2).astype(np.float32)
    beside = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    anything = np.random.default_rng(0).integers(2**32, size=2**16, dtype=np.uint32)
    values = np.concatenate([exact.astype(np.float32), ties, *beside, anything.view(np.float32)])

    def write(graph):
        return bitcast(build.cast(graph.input(values.size), dtype), DType.INT16)

    (bits,) = sketch(write).compile(target).load()(values)
    assert_same_bits_or_nan(bits.view(dtype.numpy), values.astype(dtype.numpy))


def test_moving_an_element_keeps_all_its_bits(dtype, target):
    def write(graph):
        halves = bitcast(graph.input(2**16, dtype=DType.INT16), dtype)
        return bitcast(build.flip(halves, 0), DType.INT16)

    np.testing.assert_array_equal(sketch(write).compile(target).load()(BITS)[0], BITS[::-1])
