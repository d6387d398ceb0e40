"""Custom operators that are written in Python."""

import gc
import weakref

import numpy as np
import pytest

from rushlight import InputError, RunError
from rushlight.format.executable.program import ArgumentKind, HostArgument
from tests.runtime import samples
from tests.runtime.assembly import Assembler, float_bits, tensor_argument


def with_scale(function, program=samples.custom):
    return program().load(operators={"test::scale": function})


def test_arguments_arrive_in_schema_order_and_are_safe_to_keep():
    program = Assembler()
    code = program.method()
    x, dimensions = code.input("x", "bfloat16", ["n"])
    arguments = [
        HostArgument(ArgumentKind.LIST, 2),
        tensor_argument(x, "bfloat16", dimensions),
        HostArgument(ArgumentKind.NONE),
        HostArgument(ArgumentKind.BOOLEAN, code.constant(1)),
        HostArgument(ArgumentKind.INTEGER, dimensions[0]),
        HostArgument(ArgumentKind.FLOAT, code.constant(float_bits(0.5))),
        HostArgument(ArgumentKind.STRING, text="é"),
        HostArgument(ArgumentKind.LIST, 0),
    ]
    code.host("test::record", arguments, [])
    calls = []
    with program.load(operators={"test::record": lambda *given: calls.append(given)}) as model:
        model([1, 2])
        model([8, 9])
    assert repr(calls[0]) == "([array([1., 2.], dtype=float32), None], True, 2, 0.5, 'é', [])"


def test_several_results_and_mutated_arguments_come_back():
    program = Assembler()
    code = program.method()
    x, dimensions = code.input("x", "int32", ["n"], mutated=True)
    results = [("int32", 2), ("bfloat16", 0)]
    code.host("test::split", [tensor_argument(x, "int32", dimensions, mutated=True)], results)

    def split(x):
        x += 1
        return x.reshape(2, 2).T, np.float32(1.5)

    x = np.arange(4, dtype=np.int32)
    matrix, number = program.load(operators={"test::split": split})(x)
    assert (x.tolist(), matrix.tolist(), number) == ([1, 2, 3, 4], [[1, 3], [2, 4]], 1.5)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x, k: None, "test::scale returned 0 results, but must return 1"),
        (lambda x, k: (x, x), "returned 2 results"),
        (lambda x, k: "text", "result 0 of test::scale is a str"),
        (lambda x, k: x.astype("f8"), "result 0 of test::scale is float64, but must be float32"),
        (lambda x, k: x[None], r"rank 2, but must be float32 of rank 1.*\n  In test::scale in"),
    ],
)
def test_results_are_checked(function, text):
    with pytest.raises(RunError, match=text):
        with_scale(function)([1.0])


def test_an_exception_propagates_and_the_model_stays_usable():
    model = with_scale(lambda x, k: x * k + 1 // len(x))
    with pytest.raises(ZeroDivisionError) as caught:
        model([])
    assert caught.value.__notes__ == ["Raised by the custom operator test::scale."]
    assert model([1, 2]).tolist() == [3, 6]


def test_all_missing_operators_are_named_once_at_load():
    program = Assembler()
    code = program.method()
    x = tensor_argument(code.input("x", "int8")[0], "int8", [])
    for name, count in (("a::one", 1), ("a::two", 1), ("a::one", 2), ("a::three", 1)):
        code.host(name, [x] * count, [])
    with pytest.raises(InputError, match=r"not in `operators`: a::one, a::three\.$"):
        program.load(operators={"a::two": print, "a::unused": print})
    with pytest.raises(InputError, match=r"must map a name .* to a callable"):
        program.load(operators={"a::one": 1})


def test_an_operator_may_call_its_own_model_unless_that_has_state():
    stateless = with_scale(lambda x, k: stateless(x[1:]) if len(x) > 1 else x * k)
    assert stateless([1, 2, 5]).tolist() == [15]
    stateful = with_scale(lambda x, k: stateful.state["total"], samples.everything)
    with pytest.raises(RunError, match="from inside one of its own calls"):
        stateful.methods["custom"]([1.0])


def test_closing_during_a_call_lets_that_call_finish():
    model = with_scale(lambda x, k: (model.close(), x * k)[1])
    assert model([1, 2]).tolist() == [3, 6]
    with pytest.raises(RunError, match="closed"):
        model([1, 2])


def test_a_model_whose_operator_refers_to_it_is_collected():
    class Service:
        def __init__(self):
            self.model = with_scale(self.scale)

        def scale(self, x, factor):
            return x * factor

    service = weakref.ref(Service())
    gc.collect()
    assert service() is None
