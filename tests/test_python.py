"""What a trace cannot see in a model's Python code is compiled rightly, or refused."""

import functools
import itertools
import numbers
import random
import time
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import rushlight
from rushlight import CompileError, InputError

X = torch.linspace(-1, 2, 20)
CALLS = 0
SEEN = []


class Holder(nn.Module):
    def __init__(self, body, **attributes):
        super().__init__()
        self.body = body
        vars(self).update(attributes)

    def forward(self, x):
        return self.body(self, x)


def unchecked(module, x=X, shape="n"):
    return rushlight.compile(module, (x,), shapes={"x": shape}, check=False).load()


def assert_right(module, sizes=(20, 3, 149, 1, 64, 20)):
    model = unchecked(module)
    for n in sizes:
        x = torch.randn(n, generator=torch.Generator().manual_seed(n))
        np.testing.assert_allclose(model(x), module(x), rtol=1e-5, atol=1e-5)


def average(self, x):
    self.prev = x if self.prev is None else 0.9 * self.prev + 0.1 * x
    return self.prev


def growing(self, x):
    self.items.append(x)
    return torch.stack(list(self.items)).sum(0)


def flag(self, x):
    first, self.first = self.first, False
    return x * 2 if first else x


def warm_up(self, x):
    self.steps += 1
    return x * 2 if self.steps > 1000 else x


def nested_counter(self, x):
    self.box.stats["calls"] += 1
    return x if self.box.stats["calls"] % 50 else -x


def longest(self, x):
    self.longest = max(self.longest, x.shape[0])
    return x / self.longest


def in_numpy(self, x):
    self.count[0] += 1
    return x * float(min(self.count[0] // 100 + 1, 2))


def in_global(self, x):
    global CALLS
    CALLS += 1
    return x * 2 if CALLS > 10 else x


def in_global_list(self, x):
    SEEN.append(1)
    return x * 2 if len(SEEN) > 10 else x


def in_closure():
    total = 0

    def body(self, x):
        nonlocal total
        total += 1
        return x * 2 if total > 10 else x

    return body


def lazy_sum(self, x):
    if self.sum is None:
        self.sum = torch.zeros(())
    return self.sum.add_(x.sum()) * 1


def alarm(self, x):
    jumped = x.new_zeros(()) if self.last is None else ((x.sum() - self.last).abs() > 1e6).float()
    self.last = x.sum()
    return jumped


@dataclass(slots=True)
class Box:
    stats: dict


@pytest.mark.parametrize(
    ("body", "attributes", "name"),
    [
        (average, {"prev": None}, "prev"),
        (growing, {"items": []}, "items"),
        (growing, {"items": deque(maxlen=3)}, "items"),
        (flag, {"first": True}, "first"),
        (warm_up, {"steps": 0}, "steps"),
        (nested_counter, {"box": Box({"calls": 0})}, r"box.stats\['calls'\]"),
        (longest, {"longest": 0}, "longest"),
        (in_numpy, {"count": np.zeros(1)}, "count"),
        (in_global, {}, "CALLS"),
        (in_global_list, {}, "SEEN"),
        (in_closure(), {}, "total"),
        (lazy_sum, {"sum": None}, "sum"),
        (alarm, {"last": None}, "last"),
        (lambda self, x: x * (next(self.ticks) > 99), {"ticks": itertools.count()}, "ticks"),
        (lambda self, x: x * (self.dice.random() > 1e-9), {"dice": random.Random(0)}, "dice"),
    ],
)
@pytest.mark.parametrize("example", [X, torch.ones(20), torch.zeros(20, dtype=torch.int32)])
def test_state_kept_in_python_is_refused_by_name(body, attributes, name, example):
    module = Holder(body, **attributes)
    with pytest.raises(CompileError, match=f"A call changes {name},"):
        unchecked(module, example)
    assert all(getattr(module, key) is value for key, value in attributes.items())
    assert (CALLS, SEEN, len(attributes.get("items", ()))) == (0, [], 0)


def test_state_that_one_method_leaves_for_another_is_refused():
    class Seq(nn.Module):
        def encode(self, x):
            self.memory = x.sum()
            return x + 1

        def decode(self, x):
            return x * self.memory

    module = Seq()
    module.encode(X)
    methods = {name: rushlight.Method(getattr(module, name), (X,)) for name in ("encode", "decode")}
    with pytest.raises(CompileError, match="A call changes memory"):
        rushlight.compile(methods, check=False)


def rotary(self, x):
    if self.table is None or self.table.shape[0] < x.shape[0]:
        self.table = torch.arange(x.shape[0]).cos()
    return x * self.table[: x.shape[0]]


def memo(self, x):
    if x.dtype not in self.scales:
        self.scales[x.dtype] = torch.tensor(3, dtype=x.dtype).sqrt()
    return x * self.scales[x.dtype]


def statistics(self, x):
    self.calls += 1
    self.log.append(x.shape[0])
    self.last = x * 2
    return self.last + 1


@pytest.mark.parametrize(
    ("body", "attributes"),
    [(rotary, {"table": None}), (memo, {"scales": {}}), (statistics, {"calls": 0, "log": []})],
)
def test_caches_and_logs_compile(body, attributes):
    assert_right(Holder(body, **attributes))


def peak(self, x):
    try:
        most = float(x.abs().max())
    except Exception:
        most = 1.0
    return x / max(most, 1.0)


def through_numpy(self, x):
    try:
        return torch.from_numpy(np.sort(x.numpy()))
    except RuntimeError:
        return x


def by_length(self, x):
    try:
        scale = {500: 2}.get(x.shape[0], 1)
    except TypeError:
        scale = 1
    return x * scale


@pytest.mark.parametrize(
    ("body", "line"), [(peak, "most = float"), (through_numpy, "np.sort"), (by_length, "500: 2")]
)
def test_a_caught_error_of_the_tracer_is_refused_even_if_the_example_agrees(body, line):
    with pytest.raises(CompileError, match=f"(?s){line}.*catches that error"):
        unchecked(Holder(body), torch.linspace(0, 1, 20))


@functools.lru_cache
def half(n):
    return n // 2


def test_a_memoised_function_may_be_called_without_its_memo():
    def body(self, x):
        try:
            return x + half(x.shape[0])
        except TypeError:
            return x + half.__wrapped__(x.shape[0])

    assert_right(Holder(body))


def test_errors_that_the_model_always_catches_are_its_own():
    def body(self, x):
        try:
            x = x.transpose(0, 5) * int("one")
        except (IndexError, ValueError):
            x = x + 1
        return x

    assert_right(Holder(body))


@pytest.mark.parametrize("kind", [int, (int, float), numbers.Integral])
def test_a_size_is_an_int(kind):
    module = Holder(lambda _, x: x * (2 if isinstance(n := x.shape[0], kind) and n > 64 else 1))
    model = unchecked(module)
    np.testing.assert_array_equal(model(np.ones(64, "f")), np.ones(64))
    with pytest.raises(rushlight.ShapeError, match="at most 64"):
        model(np.ones(100, "f"))
    assert_right(Holder(lambda _, x: x * (2 if isinstance(x.shape[0] / 2, float) else 1)))


@pytest.mark.parametrize("digits", [-2, -1, 0, 1])
def test_a_size_rounds_as_in_python(digits):
    module = Holder(lambda _, x: x + round(x.shape[0], digits) + round(7 - x.shape[0], digits))
    assert_right(module, (20, 149, 150, 250, 251, 5, 15, 25, 57, 157))


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: x * (2 if type(x.shape[0]) is int and x.shape[0] > 64 else 1),
        lambda _, x: x if torch.compiler.is_compiling() else x.relu(),
        lambda _, x: x * 2 if type(x) is torch.Tensor else x,
    ],
)
def test_another_path_with_another_result_is_refused_with_its_line(body):
    with pytest.raises(CompileError, match=r"(?s)another path.*test_python.py:\d+.*lambda _, x"):
        unchecked(Holder(body))


def test_another_path_with_the_same_result_compiles():
    assert_right(Holder(lambda _, x: x + x if torch.compiler.is_compiling() else x * 2))


@pytest.mark.parametrize(
    "source", [lambda: time.perf_counter_ns() % 9973, lambda: np.random.rand() + 1]
)
def test_what_a_trace_freezes_is_refused(source):
    with pytest.raises(CompileError, match="something that a trace freezes"):
        unchecked(Holder(lambda _, x: x * source() + source()))


@pytest.mark.parametrize("norm", [None, nn.LayerNorm(8)])
@pytest.mark.parametrize("mask_check", [True, False])
def test_an_encoder_gives_what_its_fused_path_gives(norm, mask_check):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, norm, mask_check=mask_check).eval()
    x, at_end = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [2]])
    shapes = {"src": "b n 8", "src_key_padding_mask": "b n"}
    model = rushlight.compile(encoder, (x,), {"src_key_padding_mask": at_end}, shapes=shapes).load()
    for mask in (at_end, at_end.flip(1), at_end & False):
        with torch.no_grad():
            expected = encoder(x, src_key_padding_mask=mask)
        np.testing.assert_allclose(model(x, src_key_padding_mask=mask), expected, atol=1e-5)


class OfDict(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, d):
        return self.body(d)


PARTS = {"a": X, "b": X + 1, "c": X * 2}
ORDERS = [{key: PARTS[key].numpy() for key in keys} for keys in itertools.permutations(PARTS)]


@pytest.mark.parametrize(
    "body",
    [
        lambda d: torch.cat(list(d.values())),
        lambda d: list(d.values())[1],
        lambda d: (d["a"], next(iter(d))),
    ],
)
def test_a_dict_whose_order_matters_must_keep_it(body):
    model = rushlight.compile(OfDict(body), (PARTS,)).load()
    np.testing.assert_array_equal(model(ORDERS[0])[0], body(PARTS)[0])
    for other in ORDERS[1:]:
        with pytest.raises(InputError, match=r"in the order \['a', 'b', 'c'\]"):
            model(other)


@pytest.mark.parametrize(
    "body",
    [
        lambda d: {"b": (lambda a, b, c: a - b * c)(**d)},
        lambda d: {key: value * 2 for key, value in d.items()},
    ],
)
def test_a_dict_whose_order_does_not_matter_may_have_any(body):
    model = rushlight.compile(OfDict(body), (PARTS,)).load()
    for given in ORDERS:
        np.testing.assert_allclose(model(given)["b"], body(PARTS)["b"], atol=1e-6)


def test_keywords_whose_order_matters_must_keep_it():
    class Joined(nn.Module):
        def forward(self, **parts):
            return torch.cat(list(parts.values()))

    model = rushlight.compile(Joined(), (), PARTS).load()
    np.testing.assert_array_equal(model(**ORDERS[0]), Joined()(**PARTS))
    with pytest.raises(InputError, match="order of its keywords, which must be a, b, c"):
        model(**ORDERS[1])


def across_enable_grad(_, x):
    y = x * 1
    with torch.enable_grad():
        y.reshape(-1).add_(1)
    return y


GRID = torch.arange(9.0).reshape(3, 3)


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: x.contiguous().mul_(2),
        lambda _, x: x * (2 if x.is_contiguous() else 3),
        lambda _, x: x * (2 if (x + 1).t().is_contiguous() else 3),
        lambda _, x: x * x.stride(0),
        lambda _, x: x.as_strided((2,), (1,)) + 0,
        across_enable_grad,
    ],
)
def test_a_model_that_sees_strides_refuses_strided_inputs(body):
    model = unchecked(Holder(body), GRID.clone(), "n 3")
    np.testing.assert_array_equal(model(GRID.clone()), body(None, GRID.clone()))
    given = GRID.clone().t()
    for strided in (given, given.numpy()):
        with pytest.raises(InputError, match="x is not contiguous"):
            model(strided)
    assert given.equal(GRID.t())


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: (x if x.is_contiguous() else x.contiguous()).view(-1) * 2,
        lambda _, x: (x + 1).contiguous().mul_(2),
        lambda _, x: x.mul_(2) + 1,
    ],
)
def test_any_other_model_takes_strided_inputs(body):
    ours, theirs = GRID.clone().t(), GRID.clone().t()
    model = unchecked(Holder(body), GRID.clone(), "n 3")
    np.testing.assert_array_equal(model(ours), body(None, theirs))
    assert ours.equal(theirs)


@pytest.mark.parametrize(
    "body",
    [
        lambda _, x: x * (2 if x.t().is_contiguous() else 3),
        lambda _, x: across_enable_grad(_, x.t()),
    ],
)
def test_strides_that_change_at_size_one_are_followed_or_refused(body):
    model = unchecked(Holder(body), GRID, "n 3")
    np.testing.assert_array_equal(model(GRID), body(None, GRID))
    try:
        result = model(GRID[:1])
    except rushlight.ShapeError:
        return
    np.testing.assert_array_equal(result, body(None, GRID[:1]))
