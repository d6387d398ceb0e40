"""Which values share memory, and what is never copied."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest

import rushlight
from rushlight.compiler.bytecode.execution_plan import Storage
from rushlight.compiler.bytecode.memory_plan import plan_memory
from rushlight.compiler.graph import TensorType, build, ops
from rushlight.compiler.graph.types import REAL_DTYPES
from rushlight.compiler.symbolic import Facts, expr
from rushlight.format.executable.opcodes import Opcode
from tests.compiler.sketch import Sketch, sketch


def opcodes(graph):
    return [instruction.opcode for instruction in graph.build()[0].methods[0].instructions]


@pytest.mark.parametrize("seed", range(20))
def test_no_two_live_buffers_share_a_slot_and_each_fits_its_own_at_any_size(seed):
    rng, m, n = random.Random(seed), expr.symbol("m"), expr.symbol("n")
    storages = []
    for first in sorted(rng.choices(range(40), k=60)):
        shape = tuple(rng.choices([1, 3, 100, m, n, m + 5, n // 2], k=rng.randint(0, 3)))
        type = TensorType(rng.choice(list(REAL_DTYPES)), shape)
        storages.append(Storage(type, first=first, last=first + rng.choice([0, 1, 1, 4, 25])))
    slots = plan_memory(storages, Facts())
    assert sorted(id(x) for slot in slots for x in slot.storages) == sorted(map(id, storages))
    assert len(slots) == max(sum(x.first <= t <= x.last for x in storages) for t in range(40))
    for slot in slots:
        for a, b in itertools.combinations(slot.storages, 2):
            assert a.last < b.first or b.last < a.first
        for sizes in itertools.product([0, 1, 7, 1000], repeat=2):
            size = expr.Substitution(dict(zip((m, n), sizes, strict=True)))
            assert size(slot.bytes) == max(size(x.type.bytes) for x in slot.storages)


def test_a_long_chain_works_in_the_memory_of_two_values():
    def write(g, n):
        x = g.input(n, 2)
        for _ in range(20):
            x = g.add(ops.Scan("maximum", 0), build.flip(x, 1))
        return x

    x = np.ones((100_000, 2), np.float32)
    model = sketch(write, "n").compile().load(memory_limit=3 * x.nbytes + 4096, threads=1)
    np.testing.assert_array_equal(model(x)[0], x)


@pytest.mark.parametrize("reads_old_rows", [False, True])
def test_a_small_write_to_state_copies_nothing(reads_old_rows):
    graph = Sketch()
    cache, rows, new = graph.state(1000, 8), graph.indices(2, below=1000), graph.input(2, 8)
    if reads_old_rows:
        new = new + build.flip(build.gather(cache, 0, rows), 0)
    graph.updates[cache] = build.scatter(cache, 0, [rows], new)
    graph.returning(build.reduce("maximum", graph.updates[cache], [0]))
    assert Opcode.COPY not in opcodes(graph)
    model = graph.compile().load(memory_limit=4096, threads=1)
    for _ in range(3):
        arguments = graph.arguments()
        output, graph.tensors["s0"] = graph.expected(arguments)
        np.testing.assert_array_equal(model(*arguments)[0], output)
        np.testing.assert_array_equal(model.state["s0"], graph.tensors["s0"])


def test_a_value_that_is_read_after_a_write_to_it_keeps_its_old_elements():
    graph = Sketch()
    cache, new = graph.state(6), graph.input(2)
    graph.updates[cache] = build.update_range(cache, 0, 1, new)
    graph.returning([graph.updates[cache] - cache, build.reshape(cache, [2, 3])]).check()


def test_a_scatter_leaves_inputs_and_weights_as_they_were():
    graph = Sketch()
    sources, new = (graph.input(6), graph.weight(6)), graph.input(2)
    graph.returning(build.scatter(x, 0, [graph.indices(2, below=6)], new) for x in sources)
    model = graph.compile().load()
    for _ in range(3):
        arguments = graph.arguments()
        before, expected = arguments[0].copy(), graph.expected(arguments)
        np.testing.assert_array_equal(model(*arguments), expected)
        np.testing.assert_array_equal(arguments[0], before)


def test_two_states_can_swap():
    graph = Sketch()
    a, b = graph.state(5), graph.state(5)
    graph.updates = {a: b, b: a}
    model = graph.returning(a - b).compile().load()
    model()
    np.testing.assert_array_equal(model.state["s0"], graph.tensors["s1"])
    np.testing.assert_array_equal(model.state["s1"], graph.tensors["s0"])


def test_a_kernel_writes_straight_into_a_reshaped_output():
    def write(g, n):
        return build.reshape(g.add(ops.Scan("add", 1), g.input(n, 6)), [n * 6])

    assert not {Opcode.COPY, Opcode.RESERVE} & set(opcodes(sketch(write, "n")))


def test_outputs_share_no_memory_with_inputs_or_each_other():
    def write(g):
        x = g.input(4)
        return x, x * 1.0, x + 1, x + 1, g.weight(4)

    x = np.ones(4, np.float32)
    arrays = [x, *sketch(write).compile().load()(x)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_weights_are_neither_copied_at_load_nor_by_a_call(tmp_path):
    def private_bytes():
        lines = Path("/proc/self/status").read_text().splitlines()
        return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("RssAnon"))

    def write(g):
        rows = build.gather(g.weight(4096, 1024), 0, g.indices(3, below=4096))
        return build.matmul(rows, g.weight(1024, 4096))

    graph = sketch(write)
    graph.compile().save(tmp_path / "model.rush")
    arguments, before = graph.arguments(), private_bytes()
    with rushlight.load(tmp_path / "model.rush", threads=1) as model:
        model(*arguments)
        assert private_bytes() - before < model.describe()["weights"]["bytes"] / 16
