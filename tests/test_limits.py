"""The stated limits: a model at one works, and a model past it is told which it passed."""

import pytest

from rushlight import CompileError
from tests.compiling import assert_matches, compiled, rand


def nested(value, levels):
    return nested({"key": value} if levels % 2 else [value], levels - 1) if levels else value


def test_rank_64_goes_in_and_out():
    def function(x):
        return x.transpose(0, -1) + 1

    x = rand(2, *[1] * 62, 3)
    assert_matches(compiled(function, x), function, x)


@pytest.mark.parametrize(("given", "returned", "name"), [(65, 1, "x"), (1, 65, "output")])
def test_a_higher_rank_is_refused_by_name(given, returned, name):
    with pytest.raises(CompileError, match=f"{name} has rank 65, .* at most 64"):
        compiled(lambda x: x.reshape([1] * returned), rand(*[1] * given))


def test_100_levels_of_nesting_go_in_and_out():
    def function(x):
        return x

    x = nested(rand(3), 100)
    assert_matches(compiled(function, x), function, x)


def test_deeper_nesting_is_refused():
    endless = [rand(3)]
    endless.append(endless)
    for function, x in [
        (lambda x: 1, nested(rand(3), 101)),
        (lambda x: nested(x, 101), rand(3)),
        (lambda x: x[0], endless),
    ]:
        with pytest.raises(CompileError, match="nested more than 100 levels deep"):
            compiled(function, x)
