"""Sizes 0 and 1, where a model's code often takes another path than the one that was traced."""

import itertools

import pytest
import torch

import rushlight
from tests.compiling import assert_matches, compiled, described, rand, shapes_of


def centre(x):
    return x - x.mean(0) if x.shape[0] > 1 else x


@pytest.mark.parametrize("example", [0, 1, 4])
def test_every_path_is_compiled_whatever_the_example(example):
    model = compiled(centre, rand(example, 2), shapes={"x": "n, 2"})
    assert described(model)["constraints"] == []
    for size in (0, 1, 2, 5):
        assert_matches(model, centre, rand(size, 2))


def test_a_question_about_emptiness_is_answered_at_run_time():
    def top(x):
        return torch.full((), -1.0) if x.numel() == 0 else x.max()

    model = compiled(top, rand(2, 3), shapes={"x": "a, b"})
    for shape in itertools.product((0, 1, 3), repeat=2):
        assert_matches(model, top, rand(*shape))


def test_a_question_that_changes_nothing_needs_no_case():
    def net(x):
        batch, length = x.shape
        y = x.view(1, length) if batch == 1 else x
        return y.cumsum(1) if length > 1 else y.cumsum(-1)

    model = compiled(net, rand(2, 3), shapes={"x": "batch, length"})
    assert "cases" not in described(model)
    for shape in itertools.product((1, 4), repeat=2):
        assert_matches(model, net, rand(*shape))


def test_only_the_combinations_that_differ_are_cases():
    def net(x):
        return x + (1 if x.shape[0] * x.shape[1] == 1 else 2)

    model = compiled(net, rand(2, 3), shapes={"x": "a, b"})
    assert described(model)["cases"] == ["a == 1 and b == 1"]
    for shape in itertools.product((0, 1, 2), repeat=2):
        assert_matches(model, net, rand(*shape))


def test_a_question_behind_a_harmless_one_is_still_asked():
    def net(x):
        return x * 2 if x.shape[0] == 1 and not 1 < x.shape[1] < 7 else x * 3

    model = compiled(net, rand(2, 3), shapes={"x": "a, b"})
    for shape in ((1, 1), (1, 2), (2, 1), (2, 7), (1, 7)):
        assert_matches(model, net, rand(*shape))


@pytest.mark.slow
def test_past_the_limit_of_traces_the_branches_are_compiled():
    def net(x):
        return x + sum(2**axis for axis in range(5) if x.shape[axis] == 1)

    model = compiled(net, rand(2, 2, 2, 2, 2), shapes={"x": "a, b, c, d, e"}, check=False)
    for shape in itertools.product((1, 2), repeat=5):
        assert_matches(model, net, rand(*shape))


def test_a_size_at_which_the_result_changes_rank_is_refused():
    model = compiled(lambda x: x.squeeze() + 1, rand(3, 1), shapes={"x": "n, 1"})
    assert model(rand(2, 1)).shape == (2,)
    with pytest.raises(rushlight.ShapeError, match="squeeze"):
        model(rand(1, 1))


def test_a_squeeze_that_changes_only_what_is_inside_is_a_case():
    def net(x):
        return x.squeeze().sum(0).reshape(-1)

    model = compiled(net, rand(3, 4), shapes={"x": "n, 4"})
    for size in (1, 2):
        assert_matches(model, net, rand(size, 4))


@pytest.mark.parametrize("example", [(4, 4), (4, 1), (1, 1)])
def test_a_dynamic_dimension_may_broadcast(example):
    def net(x, y):
        return x + y

    model = compiled(net, rand(example[0]), rand(example[1]), shapes={"x": "a", "y": "b"})
    for a, b in ((3, 3), (1, 5), (5, 1), (1, 1), (0, 1)):
        assert_matches(model, net, rand(a), rand(b))
    with pytest.raises(rushlight.ShapeError, match="add"):
        model(rand(2), rand(3))


def test_dimensions_that_must_be_equal_reach_one_together():
    def net(x, y):
        return centre(torch.cat([x, y], 1))

    model = compiled(net, rand(1, 2), rand(1, 3), shapes={"x": "a, 2", "y": "b, 3"})
    assert shapes_of(described(model)["inputs"]) == [["a", 2], ["a", 3]]
    for size in (1, 4):
        assert_matches(model, net, rand(size, 2), rand(size, 3))


def test_a_model_that_needs_size_one_says_so():
    with pytest.raises(rushlight.ShapeError, match="fixes it at 1"):
        compiled(lambda x: x.view(1, 3), rand(1, 3), shapes={"x": "n, 3"})


def test_a_branch_on_an_integer_of_zero_is_a_case():
    def net(x, start):
        return x if start == 0 else x[start:] * 2

    model = compiled(net, rand(5), 0, shapes={"start": "start"})
    for start in (0, 1, 3, 9):
        assert_matches(model, net, rand(5), start)


def test_a_harmless_question_about_a_size_inside_the_model_limits_nothing():
    def net(x):
        frames = x.unfold(0, 8, 4)
        return frames.cumsum(0) if frames.shape[0] > 1 else frames.cumsum(-2)

    model = compiled(net, rand(20), shapes={"x": "samples"})
    assert described(model)["constraints"] == ["samples >= 8"]
    assert_matches(model, net, rand(9))


def test_one_that_matters_is_a_branch():
    def net(x):
        return centre(x.unfold(0, 8, 4))

    model = compiled(net, rand(20), shapes={"x": "samples"})
    for samples in (8, 11, 12, 31):
        assert_matches(model, net, rand(samples))


def test_a_single_size_that_the_trace_excludes_gets_its_own():
    def net(x):
        shifted = torch.zeros_like(x)
        shifted[1:] = x[:-1]
        return centre(x[1:]), shifted * (2 if x.shape[0] == 7 else 3)

    model = compiled(net, rand(5, 2), shapes={"x": "n, 2"})
    for size in (0, 1, 2, 3, 7):
        assert_matches(model, net, rand(size, 2))


def test_a_slice_of_one_element_broadcasts_and_squeezes():
    def net(x):
        first, last = x[:, :1], x[-1:]
        filled = torch.zeros_like(x)
        filled[:] = last
        return (
            x + first * last,
            torch.where(first > 0, x, filled).masked_fill(last < 0, 1),
            first.squeeze(1) @ first.expand_as(x),
            x[:1, None] @ x[..., None],
        )

    model = compiled(net, rand(3, 4), shapes={"x": "n, m"})
    for shape in ((1, 1), (1, 3), (5, 2)):
        assert_matches(model, net, rand(*shape))
