"""State that grows along its first dimension, through LENGTH and GROW."""

import pickle

import numpy as np
import pytest

from rushlight import InputError, RunError, ShapeError
from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import Failure
from tests.runtime import samples
from tests.runtime.assembly import Assembler

ROWS = np.arange(2000, dtype=np.float32).reshape(-1, 2)


def filled(length, **options):
    model = samples.log().load(**options)
    model(ROWS[:length])
    return model


def test_rows_survive_every_move_of_the_state():
    model, length = samples.log().load(), 0
    assert model.state["log"].shape == (0, 2)
    for count in (0, 1, 1, 1, 7, 0, 300, 1, 600):
        result = model(ROWS[length : length + count])
        length += count
        np.testing.assert_array_equal(result, ROWS[:length])
    np.testing.assert_array_equal(model.state["log"], ROWS[:length])
    assert repr(model.state) == f"<State {{log: float32[{length}, 2]}}>"


@pytest.mark.parametrize("length", [0, 3, 500])
def test_a_value_of_any_length_replaces_the_state(length):
    model = filled(10)
    model.state["log"] = -ROWS[:length]
    np.testing.assert_array_equal(model(ROWS[:1]), [*-ROWS[:length], ROWS[0]])


@pytest.mark.parametrize("shape", [(), (4,), (4, 3), (4, 2, 1)])
def test_a_value_with_other_rows_is_refused(shape):
    model = filled(3)
    with pytest.raises(ShapeError, match=r"that state has shape \[any length, 2\]"):
        model.state["log"] = np.zeros(shape, np.float32)
    np.testing.assert_array_equal(model.state["log"], ROWS[:3])


def test_a_cut_shortens_only_state_that_grows():
    model = samples.everything().load(operators={"test::scale": print})
    model.methods["append"](ROWS[:5])
    for length, kept in [(9, 5), (3, 3), (0, 0)]:
        model.state._cut(length)
        np.testing.assert_array_equal(model.state["log"], ROWS[:kept])
    assert model.state["total"].tolist() == [10, 20]
    with pytest.raises(InputError, match="negative length -1"):
        model.state._cut(-1)


@pytest.mark.parametrize(
    "duplicate", [lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_duplicate_has_rows_of_its_own(duplicate):
    model = filled(4)
    other = duplicate(model)
    model.reset()
    np.testing.assert_array_equal(model(ROWS[7:9]), ROWS[7:9])
    np.testing.assert_array_equal(other(ROWS[4:6]), ROWS[:6])


def test_a_call_that_fails_after_it_grew_leaves_the_state_as_it_was():
    program = samples.log()
    code = samples.add_append(program, "failing")
    code.check(code.constant(0), "it fails", failure=Failure.RUN)
    model = program.load()
    model(ROWS[:3])
    with pytest.raises(RunError, match="it fails"):
        model.methods["failing"](-ROWS)
    np.testing.assert_array_equal(model(ROWS[3:5]), ROWS[:5])


def test_the_whole_grown_state_counts_against_the_memory_limit():
    model = filled(100, memory_limit=4000)  # a row takes 8 bytes in the state, and 8 in the output
    assert len(model(ROWS[100:200])) == 200
    with pytest.raises(RunError, match="memory_limit is 4000"):
        model(ROWS[200:260])
    np.testing.assert_array_equal(model.state["log"], ROWS[:200])


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (-1, "cannot grow"),
        (2, "cannot grow from 3 to 2"),
        (2**61, "cannot grow"),
        (2**58, "memory"),
    ],
)
def test_an_impossible_length_is_an_error(rows, text):
    program = Assembler({"log": samples.EMPTY_LOG}, states=["log"])
    code = program.method()
    code.buffer(Opcode.GROW, 0, code.number("rows"))
    model = program.load()
    model.state["log"] = ROWS[:3]
    with pytest.raises(RunError, match=text):
        model(rows)
    np.testing.assert_array_equal(model.state["log"], ROWS[:3])
