"""Compiles a random program and compares it with eager PyTorch at each of its sizes.

A result that no rounding error can reach must be equal. Any other may differ by a multiple of what
eager's own result moves when each step that rounds is disturbed in the last place.
"""

import itertools
import traceback
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch

import rushlight
from tests.compiler.guard_pages import guarded
from tests.compiler.sketch import BEST
from tests.random_graphs import wild
from tests.random_graphs.program import ProgramModule

NOISY_RUNS = 4
MARGIN = 8


class Verdict(NamedTuple):
    outcome: str  # "right", "refused", "wrong" or "crashed"
    reason: str = ""
    wild: Counter | None = None  # what came of the sets of wild inputs


def as_array(tensor):
    """A dense copy, as a model takes and gives it."""
    visible = tensor.float() if tensor.dtype is torch.bfloat16 else tensor
    return np.array(visible.numpy(), order="C")


def compile_program(program, target):
    inputs = dict(zip("abc", program.sources("input").values(), strict=True))
    least = {name: min(sizes[name] for sizes in program.sizes) for name in program.sizes[0]}
    return rushlight.compile(
        ProgramModule(program).eval(),
        tuple(source.make(program.sizes[0]) for source in inputs.values()),
        shapes={name: ", ".join(map(str, source.shape)) for name, source in inputs.items()},
        where=[f"{name} >= {size}" for name, size in least.items() if size],
        targets=[target],
        check=False,
        cache=False,
    )


def _call(program, model, inputs):
    """The lines whose values a caller sees afterwards: outputs, inputs and state."""
    model.reset()
    outputs = model(*inputs.values())
    return [
        *zip(program.outputs, outputs, strict=True),
        *inputs.items(),
        *((int(name[1:]), value) for name, value in model.state.items()),
    ]


def difference(program, sizes, seen):
    """What is wrong with the values that were seen, if anything is."""
    values, noise = program.eager(sizes), torch.Generator().manual_seed(0)
    disturbed = [program.eager(sizes, noise) for _ in range(NOISY_RUNS if program.noisy else 0)]
    for number, actual in seen:
        expected = as_array(values[number])
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return (
                f"v{number} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            )
        if np.array_equal(actual, expected):
            continue
        exact, allowed = expected.astype(np.float64), 0.0
        if number in program.inexact:
            moved = max(np.abs(as_array(run[number]) - exact).max() for run in disturbed)
            allowed = MARGIN * max(moved, torch.finfo(values[number].dtype).eps * abs(exact).max())
        error = np.abs(actual - exact).max()
        if not allowed or not error <= allowed:
            return f"v{number} is off by {error:.3g}, where rounding explains {allowed:.3g}"
    return None


def _crossing(x):
    """bfloat16 crosses as float32, here with the same strides."""
    return torch.empty_strided(x.shape, x.stride()).copy_(x) if x.dtype is torch.bfloat16 else x


def judge_wild(program, model, sizes, kind, count):
    """As a verdict's outcome, or "undefined"; and the reason."""
    try:
        runs = wild.references(program, sizes, kind, count)
    except wild.UndefinedError:
        return "undefined", ""
    given = wild.sources(program, sizes, kind)
    inputs = {n: _crossing(given[n]) for n in program.sources("input")}
    try:
        seen = _call(program, model, inputs)
    except rushlight.RushlightError as error:
        is_stated = isinstance(error, rushlight.ShapeError) or "not contiguous" in str(error)
        return "refused" if is_stated else "wrong", str(error)
    for number, value in seen:
        actual, expected = np.asarray(value), [as_array(run[number]) for run in runs]
        if (bad := wild.misfits(actual, *expected)).any():
            example = f"{actual[bad][0]} for {expected[0][bad][0]}"
            return "wrong", f"v{number} has {example}, in {bad.sum()} of {bad.size}, with {kind}"
    return "right", ""


def judge(program, target=BEST.name):
    """A program that is refused at one size must still be right at the others."""
    verdict, counts = Verdict("right"), Counter()
    try:
        with compile_program(program, target).load(threads=2) as model, torch.no_grad():
            for sizes in program.sizes:
                sources = program.sources("input").items()
                try:
                    seen = _call(
                        program, model, {n: guarded(as_array(x.make(sizes))) for n, x in sources}
                    )
                except rushlight.ShapeError as error:
                    verdict = Verdict("refused", f"at some sizes: {error} {sizes}")
                    continue
                except rushlight.RushlightError as error:
                    return Verdict("wrong", f"{error} {sizes}")
                if problem := difference(program, sizes, seen):
                    return Verdict("wrong", f"{problem} {sizes}")
            for sizes, kind in itertools.product(program.sizes[:3:2], wild.KINDS):
                for count in wild.RUNS:
                    outcome, reason = judge_wild(program, model, sizes, kind, count)
                    if outcome != "wrong":
                        break
                counts[outcome] += 1
                if outcome == "wrong":
                    return Verdict("wrong", f"{reason} {sizes}")
    except (rushlight.CompileError, rushlight.ShapeError) as error:
        return Verdict("refused", str(error))
    except Exception:
        return Verdict("crashed", traceback.format_exc())
    return verdict._replace(wild=counts)
