"""The identities of `//` and `%`, held to Python's own arithmetic at every small size."""

import itertools
import random

import pytest
import torch
import torch.nn.functional as F

from rushlight.compiler.symbolic import Facts, expr
from tests.compiler.symbolic.test_against_z3 import SYMBOLS, read
from tests.compiling import assert_matches, compiled, described, rand

# Each near miss of an identity is among what these give. j, k and m are small numbers.
_FAMILIES = [
    "{j}*a + {m}*(a % {k})",
    "c - {m} - (c - {m}) % {k}",
    "(a*b + b*(({m} - a) % {k})) // ({j}*b + {j})",
    "(c + ({k} - c % {j}) % {k}) % {k}",
    "({m} - c % ({j}*{k})) % {k}",
    "({j}*c*(b + 1) + {m}) % ({k}*(b + 1))",
    "({j}*a*c) // ({k}*a*b) + ({j}*a*c) % (-{k}*a*c*c)",
    "(a - min(a, {j}) + {m}) // {k} + (c - min(c, {j}) + {m}) // {k}",
    "(c + {m}) // {k} == (c + {j}) // {k}",
    "a*b == {j}*{k}*(a // {j})*(b // {k})",
    "a*c == {j}*{k}*(a // {j})*(c // {k})",
    "a*b == {j}*{j}*(a // {j})*(b // {k})",
    "{m}*c == {m}*min(c, a*b)",
]


@pytest.mark.parametrize("family", _FAMILIES)
def test_simplifying_keeps_the_value(family):
    rng = random.Random(family)
    for _ in range(12):
        text = family.format(j=rng.randint(1, 4), k=rng.randint(2, 4), m=rng.randint(-2, 3))
        facts, multiple = Facts(), rng.choice([1, 1, 2])
        facts.require(read(f"a % {multiple} == 0"))
        simple = facts.simplify(read(text))
        for point in itertools.product(range(0, 9, multiple), range(5), range(-4, 5)):
            try:
                expected = expr.substitute(read(text), dict(zip(SYMBOLS, point, strict=True)))
            except ZeroDivisionError:
                continue
            if not isinstance(expected, expr.Expr):  # it divides by no zero
                actual = expr.substitute(simple, dict(zip(SYMBOLS, point, strict=True)))
                assert actual == expected, (text, simple, point)


@pytest.mark.parametrize(
    ("raw", "plain"),
    [
        ("(8*b*a + 8*b*(-a % 4)) % (32*b) == 0", "True"),
        ("a + (7 - a % 7) % 7", "7*((a + 6) // 7)"),
        ("a + a % 2", "2*((a + 1) // 2)"),
        ("a + 4 - a % 4", "4*(a // 4) + 4"),
        ("8*b*a // (32*b)", "a // 4"),
        ("8*b*a % 32 == 0", "a*b % 4 == 0"),
        ("(a - min(a, 1) + 1) // 2 == (a + 1) // 2", "a % 2 == 0"),
    ],
)
def test_what_padding_and_striding_give_is_shown_plainly(raw, plain):
    assert str(Facts().simplify(read(raw))) == plain


@pytest.mark.slow
def test_windows_over_a_padded_image_need_no_constraint_but_a_pixel():
    def windows(x):
        b, h, w, c = x.shape
        padded = F.pad(x, (0, 0, 0, (3 - w % 3) % 3, 0, (3 - h % 3) % 3))
        rows, columns = padded.shape[1] // 3, padded.shape[2] // 3
        y = padded.view(b, rows, 3, columns, 3, c).transpose(2, 3).reshape(-1, 9, c).softmax(1)
        y = y.view(-1, rows, columns, 3, 3, c).transpose(2, 3).reshape(-1, *padded.shape[1:])
        return y[:, :h, :w] + torch.ones(c)

    model = compiled(windows, rand(2, 7, 8, 2), shapes={"x": "b, h, w, 2"})
    assert sorted(described(model)["constraints"]) == ["h >= 1", "w >= 1"]
    assert described(model)["outputs"][0]["shape"] == ["b", "h", "w", 2]
    assert_matches(model, windows, rand(3, 6, 10, 2))
