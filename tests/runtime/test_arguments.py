"""What a call accepts and converts, what it gives back, and how it refuses the rest."""

import collections
import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch

from rushlight import InputError, ShapeError
from rushlight.format.executable.opcodes import Opcode
from tests.runtime import samples
from tests.runtime.assembly import Assembler, parameter

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


class Foreign:
    """A tensor that speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    return np.ndarray(array.shape, array.dtype, bytearray(b"." + array.tobytes()), offset=1)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_each_type_crosses_into_a_new_array(dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    y = samples.identity(dtype, ("n",) * len(shape)).load()(x)
    np.testing.assert_array_equal(y, x, strict=True)
    assert y.flags.writeable
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (GRID.T, GRID.T),
        (GRID[::-1, ::2], GRID[::-1, ::2]),
        (np.broadcast_to(GRID[0], (5, 4)), [GRID[0]] * 5),
        (GRID.astype(">f4"), GRID),
        (unaligned(GRID), GRID),
        (GRID.astype("f8"), GRID),
        (GRID.astype("i8").tolist(), GRID),
        (GRID.astype(ml_dtypes.bfloat16), GRID),
        (GRID.tolist(), GRID),
        (Foreign(GRID), GRID),
        (torch.tensor(GRID, requires_grad=True).T, GRID.T),
        (torch.tensor(GRID).bfloat16().T, GRID.T),
        ([[np.inf, np.nan, 1e-300]], [[np.inf, np.nan, 0]]),
    ],
)
def test_any_form_of_a_tensor_is_converted(value, expected):
    result = samples.identity("float32", ("m", "n")).load()(value)
    np.testing.assert_array_equal(result, np.array(expected, np.float32), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", np.array([-3], np.int32)),
        ("int64", np.array([5], np.longlong)),
        ("float32", [2**24, 0.5, np.float16(2)]),
        ("int64", []),
        ("int32", [-(2**31), 2**31 - 1]),
        ("bool", [False, np.True_]),
        ("float16", [65504]),
    ],
)
def test_values_that_fit_are_converted(dtype, value):
    assert samples.identity(dtype).load()(value).tolist() == list(value)


@pytest.mark.parametrize(
    ("dtype", "value", "text"),
    [
        ("int64", [1.0], "x holds the float 1.0, but must be int64"),
        ("float32", np.array([True]), r"x is bool, but must be float32.*x.astype\('float32'\)"),
        ("float32", np.array([7], np.uint8), "x is uint8, but must be float32"),
        ("float32", torch.tensor([20240101]), r"x is int64.*x.to\(torch.float32\)"),
        ("int64", np.array([True]), "x is bool, but must be int64"),
        ("bool", np.array([1]), "x is int64, but must be bool"),
        ("int64", [True, False, True], "x holds the bool True"),
        ("int64", [2, True], "x holds the bool True"),
        ("float32", [0.5, False], "x holds the bool False"),
        ("float32", [np.uint8(3)], "x holds the uint8 3"),
        ("float32", [0.5, 20240101], "the integer 20240101, which float32 cannot hold exactly"),
        ("float16", [2049], "the integer 2049"),
        ("float64", [0.5, 2**53 + 1], "the integer 9007199254740993"),
        ("bool", [1.0], "x holds the float 1.0, but must be bool"),
        ("int32", [0, 2**31], "x is int64, but must be int32, .* its value 2147483648"),
        ("uint8", [-1], "its value -1"),
        ("int64", [2**63], "its value 9223372036854775808"),
        ("int64", [2**80], "does not fit 64 bits"),
        ("bool", [0, 1], "x holds the int 0"),
        ("float32", [np.inf, 1e300], r"its value 1e\+300"),
        ("bfloat16", [3.4e38], r"its value 3.4e\+38"),
        ("float32", [1j], "complex128, but must be a tensor of float32"),
        ("float32", "text", "x is a str"),
        ("float32", None, "x is None"),
        ("float32", [[1], [2, 3]], "x is a list that cannot be read as a tensor"),
        ("float32", torch.empty(1, device="meta"), "x is a Tensor that cannot be read"),
    ],
)
def test_values_that_would_change_are_refused(dtype, value, text):
    with pytest.raises(InputError, match=text):
        samples.identity(dtype).load()(value)


def test_a_wrong_rank_is_told_the_shape_that_is_needed():
    with pytest.raises(ShapeError, match=r"shape \[4\], of rank 1, .* \[batch, seq\], of rank 2"):
        samples.identity("float32", ("batch", "seq")).load()(GRID[0])


def test_bfloat16_crosses_as_float32_and_rounds_as_torch_does():
    bits = np.random.default_rng(0).integers(0x7F7F0000, size=5000, dtype=np.uint32)
    bits[:4] = [0x3F808000, 0x3F818000, 0xFF800000, 0xFFFFFFFF]
    x = bits.view(np.float32)
    expected = torch.tensor(x).bfloat16().float().numpy()
    model = samples.identity("bfloat16").load()
    np.testing.assert_array_equal(model(x), expected, strict=True)
    assert model(np.array([3], np.float16)) == 3
    assert samples.identity("bfloat16", ()).load()(1.5) == 1.5


@pytest.fixture
def nested():
    program = Assembler()
    code = program.method()
    for name in ("x", "pair[0]", "pair[1]['k']"):
        buffer, dimensions = code.input(name, "float32", ["n"])
        code.output_copy(buffer, "float32", dimensions)
    code.output_scalar(code.number("count"))
    code.parameters = [
        parameter("x", {"tensor": 0}),
        parameter("pair", {"tuple": [{"tensor": 1}, {"dict": [["k", {"tensor": 2}]]}]}),
        parameter("mode", {"constant": "sum"}),
        parameter("count", {"number": 3}, keyword_only=True),
    ]
    fields = [["first", {"tensor": 1}], ["rest", {"list": [{"tensor": 2}, {"constant": None}]}]]
    named = {"namedtuple": fields, "name": "Parts"}
    code.result = {"dict": [["x", {"tuple": [{"tensor": 0}]}], [7, named], ["n", {"number": 3}]]}
    return program.load()


A, B, C = (np.array([value], np.float32) for value in (1, 2, 3))


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((A, (B, {"k": C})), {"count": 5}),
        ((A, [B, {"k": C}], "sum"), {"count": 5}),
        ((), {"count": 5, "pair": (B, {"k": C}), "x": A}),
        (([1], ([2], collections.OrderedDict(k=[3]))), {"count": np.int32(5), "mode": "sum"}),
        ((A, (B, dataclasses.make_dataclass("Box", ["k"])(C))), {"count": 5}),
    ],
)
def test_arguments_and_results_nest(nested, args, kwargs):
    result = nested(*args, **kwargs)
    assert result == {"x": (A,), 7: (B, [C, None]), "n": 5}
    assert (type(result["n"]), type(result[7]).__name__, result[7].first) == (int, "Parts", B)
    assert pickle.loads(pickle.dumps(result))[7].rest == [C, None]


@pytest.mark.parametrize(
    ("args", "kwargs", "text"),
    [
        ((A,), {}, r"forward is missing pair, count\.\n  Its signature is forward\(x: "),
        ((A, (B, {"k": C}), "sum", 5), {}, "given 4 positional arguments, but takes 3"),
        ((A, (B, {"k": C})), {"count": 5, "mask": A}, "given mask, which it was not compiled with"),
        ((A, (B, {"k": C})), {"count": 5, "x": A}, "x both by position and by name"),
        ((A, (B, {"k": C}), "max"), {"count": 5}, "mode is 'max', but must be 'sum', since"),
        ((A, (B, {"k": C}), A), {"count": 5}, "mode is a value of type ndarray"),
        ((A, (B,)), {"count": 5}, "pair is a tuple of 1, but must be a list or tuple of 2"),
        ((A, (B, {"j": C})), {"count": 5}, r"pair\[1\] has the keys \['j'\], but .* \['k'\]"),
        ((A, (B, {"k": C})), {"count": 5.5}, "count holds the float 5.5, but must be int64"),
        ((A, (B, {"k": C})), {"count": 2**70}, "does not fit 64 bits"),
    ],
)
def test_a_call_that_does_not_match_is_explained(nested, args, kwargs, text):
    with pytest.raises(InputError, match=text):
        nested(*args, **kwargs)


def test_the_repr_shows_the_signature(nested):
    assert repr(nested) == (
        "<rushlight.Model forward(x: float32[n], pair: (float32[n], {'k': float32[n]}), "
        "mode='sum', *, count: int) -> {'x': (float32[n],), "
        "7: Parts(first=float32[n], rest=[float32[n], None]), 'n': int}>"
    )


def test_the_usual_call_runs_no_python(nested, monkeypatch):
    monkeypatch.delattr(type(nested), "_convert_and_call")
    assert nested(A, pair=(B, {"k": C}), mode="sum", count=5)["n"] == 5


@pytest.fixture
def accumulate():
    """`total += x`, in the caller's array."""
    program = Assembler()
    code = program.method()
    total, [n] = code.input("total", "float32", ["n"], mutated=True)
    code.kernel("add", n, [total, total, code.input("x", "float32", ["n"])[0]])
    return program.load()


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones(3, "f4"),
        lambda: np.ones(6, "f4")[::-2],
        lambda: np.ones(3, ">f4"),
        lambda: unaligned(np.ones(3, "f4")),
        lambda: torch.ones(3),
        lambda: torch.ones(3, 2)[:, 0],
    ],
)
def test_a_mutated_input_is_written_back(accumulate, make):
    total = make()
    accumulate(total, np.array([1, 2, 3], np.float32))
    assert total.tolist() == [2, 3, 4]


def test_interleaved_inputs_do_not_count_as_overlapping(accumulate):
    values = np.arange(4, dtype=np.float32)
    accumulate(values[::2], values[1::2])
    assert values.tolist() == [1, 1, 5, 3]


def test_a_mutated_bfloat16_input_is_written_back():
    program = Assembler({"ones": np.full(2, 0x3F80, np.uint16)})
    code = program.method()
    x, _ = code.input("x", "bfloat16", ["2"], mutated=True)
    code.emit(Opcode.COPY, x, 0, code.constant(4))
    for value in (np.zeros(2, "f4"), np.zeros(2, ml_dtypes.bfloat16), torch.zeros(2).bfloat16()):
        program.load()(value)
        assert value.tolist() == [1, 1]


def test_a_mutated_input_that_cannot_be_written_back_is_refused(accumulate):
    x = np.ones(4, np.float32)
    for total, other, text in [
        (np.frombuffer(bytes(16), "f4"), x, "is read-only"),
        (np.ones(4), x, "is float64, and would have to be converted to float32"),
        (torch.ones(4).bfloat16(), x, "is bfloat16, and would have to be converted"),
        ([1.0] * 4, x, "is a list"),
        (torch.ones(1).expand(4), x, "has elements that share memory"),
        (x[:3], x[1:], "total overlaps x"),
        (x[::-1], x, "overlaps x"),
    ]:
        with pytest.raises(InputError, match=text):
            accumulate(total, other)
    assert x.tolist() == [1] * 4
