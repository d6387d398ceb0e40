"""Compiles a random program with dynamic sizes, and compares it with eager on each of its cases."""

from functools import partial

import numpy as np
from torch.utils import _pytree as pytree

import rushlight
from tests.random_programs.generator import OWN_MESSAGE
from tests.random_programs.program import generate
from tests.sweeps.verdicts import Verdict, judge_compiled, worst

# Only the last operation of a program rounds.
TOLERANCE = 1e-6


def _judge_case(model, case):
    inputs = [x.numpy().copy() for x in case.inputs]
    try:
        results = pytree.tree_leaves(model(*inputs))
    except rushlight.RushlightError as error:
        if case.raises:
            return Verdict("right")
        if isinstance(error, rushlight.RunError) and OWN_MESSAGE in str(error):
            return Verdict("wrong", f"it takes a branch that raises, and eager does not: {error}")
        return Verdict("refused", f"at the call: {error}")
    if case.raises:
        return Verdict("wrong", f"it returns where eager raises {case.expected!r}")
    if len(results) != len(case.expected):
        return Verdict("wrong", f"it has {len(results)} results, not {len(case.expected)}")
    # No program writes to its inputs.
    for ours, theirs in zip([*results, *inputs], [*case.expected, *case.inputs], strict=True):
        ours, theirs = np.asarray(ours), theirs.detach().numpy()
        is_alike = (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if not is_alike or not np.allclose(ours, theirs, rtol=TOLERANCE, atol=0):
            values = [f"{x.dtype} {x.tolist()}" for x in (ours, theirs)]
            return Verdict("wrong", "a value differs from eager's\n{}\nfor {}".format(*values))
    return Verdict("right")


def compare(cases, model):
    """A program that refuses one input must still be right on the others."""
    verdicts = [_judge_case(model, case) for case in cases]
    verdict = worst(verdicts)
    if verdict.outcome == "right":
        return verdict
    x, y = cases[verdicts.index(verdict)].inputs
    return verdict._replace(reason=f"{verdict.reason} (with x = {x.tolist()}, y = {y.tolist()})")


def judge(seed):
    with generate(seed) as program:
        compile_ = partial(
            rushlight.compile, program.module, program.example, shapes=program.shapes, cache=False
        )
        return judge_compiled(compile_, partial(compare, program.cases))
