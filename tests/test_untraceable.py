"""What still cannot be compiled is refused at once, with each cause and its own way out."""

import importlib.util
import itertools

import numpy as np
import pytest
import torch

import rushlight
from tests.compiling import program, rand


def refusal(function, error=rushlight.CompileError):
    with pytest.raises(error) as caught:
        program(function, rand(5, 4), shapes={"x": "n, 4"})
    return str(caught.value)


def test_one_compile_reports_every_kind_of_problem():
    def function(x):
        rows = np.zeros(len(x))
        more = np.ones(x.shape[0])
        total = x.numpy().sum()
        counts = np.zeros(int(x.sum()))
        return torch.linalg.ldl_factor(x[:4] * total)[0] + rows[0] + more[0] + len(counts)

    message, first = refusal(function), function.__code__.co_firstlineno
    assert "for 4 reasons" in message
    assert all(f"test_untraceable.py:{first + line}" in message for line in range(1, 6))
    for part in ("fixes it at 5", "into NumPy", "comes from data as a plain int", "ldl_factor"):
        assert part in message


def test_too_many_paths_are_refused_with_the_branch():
    def function(x):
        letters = ""
        for i in range(40):
            letters += "a" if x[0, i % 4] > i / 10 else "b"
        return x * letters.count("a")

    message = refusal(function)
    assert "more than 32 paths" in message
    assert 'letters += "a" if' in message


def test_results_that_differ_between_paths_are_named():
    message = refusal(lambda x: x if x.sum() > 0 else x.sum())
    assert "float32 tensor of rank 2 on one path and a float32 tensor of rank 0" in message


def test_a_list_of_dynamic_length_is_no_result():
    assert "Return torch.stack or torch.cat" in refusal(lambda x: [row * 2 for row in x])


def test_what_a_loop_cannot_carry_is_named():
    def function(x):
        names = ""
        for _ in x:
            names += "a"
        return x * len(names)

    assert "names holds a str that changes" in refusal(function)


def test_a_source_file_that_changed_after_its_import_is_not_used(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def function(x):\n    return x * len(x)\n")
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("edited", path))
    module.__spec__.loader.exec_module(module)
    path.write_text("def function(x):\n    return x + len(x)  # now\n")
    assert "code that has no source" in refusal(module.function, rushlight.ShapeError)


def test_an_iterator_cannot_be_carried_by_a_loop():
    def function(x):
        counter, total = itertools.count(), x[0]
        for row in x:
            total = total + row * next(counter)
        return total

    assert "a variable holds an iterator" in refusal(function)


@pytest.mark.slow
def test_recursion_that_doubles_is_given_up():
    def function(x):
        half = x.shape[0] // 2
        return x.sum(0) if half < 1 else function(x[:half]) * function(x[half:])

    assert "calls itself more than 32 times" in refusal(function, rushlight.ShapeError)
