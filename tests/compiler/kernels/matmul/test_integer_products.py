"""The corners of integer products: the largest sums, values that are not finite, and the dot
product instructions of processors that may not be at hand.
"""

import dataclasses
import itertools

import numpy as np
import pytest

from rushlight.compiler.bytecode.execution_plan import ExecutionPlan
from rushlight.compiler.codegen import machine
from rushlight.compiler.codegen.targets import parse_target
from rushlight.compiler.graph import DType, build
from rushlight.compiler.kernels.loop_ir import LoopOp
from rushlight.compiler.kernels.loop_ir.builder import Builder
from rushlight.compiler.kernels.lower import lower
from rushlight.compiler.passes.extract_weights import extract_weights
from rushlight.compiler.weights.recipe import Recipe
from rushlight.format.executable.weight_form import WeightForm
from tests.compiler.sketch import BEST, UNITS, assert_close, sketch

FORMS = WeightForm.INT8, WeightForm.INT4


def linear(form):
    graph = sketch(lambda g, n: build.matmul(g.input(n, 64), g.weight(64, 32)), "n")
    graph.form = form
    return graph


def check_extremes(form, target):
    """Every weight is at an end of its range, and every sign pattern of a row meets its match."""
    graph, rng = linear(form), np.random.default_rng(1)
    signs = np.array([np.tile(p, 16) for p in itertools.product((1, -1), repeat=4)], np.float32)
    weights = graph.tensors["w0"] = np.concatenate([signs, np.repeat(signs, 2, 1)[:, :64]]).T
    # Few equal elements make the largest codes, and many make the most that round up.
    sparse = [weights.T * (rng.random((32, 64)) < share) for share in (0.03, 0.1, 0.3, 0.6, 1)]
    rows = np.concatenate([*sparse, weights.T * rng.uniform(0.9, 1, (32, 64))], dtype=np.float32)
    (result,) = graph.compile(target).load()(rows)
    assert_close(result, graph.expected([rows], (len(rows),))[0])
    exact = rows @ weights
    assert (np.abs(result - exact) <= 0.14 * np.abs(rows).sum(1, keepdims=True)).all()


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("form", FORMS)
def test_no_sum_saturates(form, unit):
    check_extremes(form, UNITS[unit])


@pytest.mark.parametrize("form", FORMS)
def test_a_value_that_is_not_finite_makes_its_row_nan_and_no_other(form):
    rows = np.ones((67, 64), np.float32)
    rows[np.arange(64), np.arange(64)] = np.tile([np.nan, np.inf, -np.inf, np.nan], 16)
    rows[65], rows[66] = 0, 1e-42
    (result,) = linear(form).compile().load()(rows)
    assert np.isnan(result[:64]).all()
    assert np.isfinite(result[64]).all()
    assert not result[65:].any()


@pytest.mark.parametrize("name", ["x86-64-v4+vnni", "x86-64-v3+vnni", "aarch64+dotprod"])
@pytest.mark.parametrize("form", FORMS)
def test_a_dot_product_instruction_is_used_as_its_manual_defines_it(form, name, monkeypatch):
    graph, target = linear(form), parse_target(name)
    *_, product = ExecutionPlan(extract_weights(graph.optimised(), Recipe())).launches()
    text = machine.assembly(lower(product.kernel, target.unit).function, target)
    assert ("sdot" if target.architecture == "aarch64" else "vpdpbusd") in text
    assert ("{vex}" in text) == (name == "x86-64-v3+vnni")
    if not machine.host_features().issuperset(target.features):
        monkeypatch.setattr(Builder, "pure", spelled_out(Builder.pure))
        target = dataclasses.replace(BEST, name="spelled-out", unit=target.unit)
    check_extremes(form, target)


def spelled_out(pure):
    def instead(builder, op, args, *rest, **named):
        if op not in (LoopOp.DOT_MIXED_BYTES, LoopOp.DOT_SIGNED_BYTES):
            return pure(builder, op, args, *rest, **named)
        total, first, second = args
        first = first.bits_as(DType.UINT8) if op == LoopOp.DOT_MIXED_BYTES else first
        products = first.to(DType.INT32) * second.to(DType.INT32)
        picks = (range(byte, products.lanes, 4) for byte in range(4))
        return sum((builder.shuffle(products, products, each) for each in picks), total)

    return instead
