"""Compiles a model as it is, and compares it with eager at other sizes than the example's."""

from functools import partial

import numpy as np
import torch
from torch.utils import _pytree as pytree

import rushlight
from tests.architectures.configs import build
from tests.architectures.eligibility import run_eagerly, try_eagerly
from tests.architectures.inputs import TURNS
from tests.compiling import as_numpy
from tests.sweeps.verdicts import Verdict, judge_compiled, worst

# Of a result's largest magnitude. A model that amplifies rounding may instead be off by MARGIN
# times what eager's own result moves when each weight is disturbed in the last place.
TOLERANCE, MARGIN = 1e-4, 8


def cases(model, feed):
    """Each set of sizes that eager takes, with its inputs and results.

    Where eager refuses a turn's sizes together, each is tried with the example's other sizes.
    """
    example = feed.sizes(0)
    for turn in range(TURNS):
        together = feed.sizes(turn)
        for sizes in (together, *({**example, name: n} for name, n in together.items())):
            inputs = feed.make(sizes, turn)
            if expected := try_eagerly(model, inputs):
                yield sizes, inputs, expected
                if sizes is together:
                    break


def _disturbed(plan, inputs):
    model = build(plan.model_type, plan.recipe)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter *= 1 + torch.finfo(parameter.dtype).eps * torch.randn_like(parameter).sign()
    return as_numpy(run_eagerly(model, inputs))


def difference(results, expected, disturbed):
    """What is wrong with the results, if anything is. `disturbed()` gives eager's other results."""
    if len(results) != len(expected):
        return f"it has {len(results)} results, not {len(expected)}"
    for k, (ours, theirs) in enumerate(zip(results, expected, strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"result {k} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        # The least and the greatest floats stand for infinities, and say nothing of the scale.
        is_ordinary = (np.abs(theirs) < 1e30) if theirs.dtype.kind == "f" else np.False_
        if not np.array_equal(ours[~is_ordinary], theirs[~is_ordinary], equal_nan=True):
            return f"result {k} differs in its integers, or where it is not finite"
        if not is_ordinary.any():
            continue
        error = np.abs(ours[is_ordinary] - theirs[is_ordinary]).max()
        scale = np.abs(theirs[is_ordinary]).max()
        if not error <= TOLERANCE * scale:
            moved = np.abs(disturbed()[k][is_ordinary] - theirs[is_ordinary]).max()
            if not error <= MARGIN * moved:
                return f"result {k} is off by {error:.3g} in {scale:.3g}; eager moves {moved:.3g}"
    return None


def compare(plan, model):
    """A model that refuses one size must still be right at the others."""
    verdicts = []
    for sizes, inputs, expected in cases(build(plan.model_type, plan.recipe), plan.feed):
        try:
            leaves = pytree.tree_leaves(model(**as_numpy(inputs)))
        except rushlight.RushlightError as error:
            verdicts.append(Verdict("refused", f"at the call: {error} (with {sizes})"))
            continue
        results = [np.asarray(x) for x in leaves if isinstance(x, np.ndarray | np.generic)]
        problem = difference(results, as_numpy(expected), partial(_disturbed, plan, inputs))
        verdicts.append(
            Verdict("wrong", f"{problem} (with {sizes})") if problem else Verdict("right")
        )
    return worst(verdicts)


def judge(plan):
    def compile_(check):
        model, feed = build(plan.model_type, plan.recipe), plan.feed
        example = feed.make(feed.sizes(0))
        return rushlight.compile(
            model, (), example, shapes=feed.declared(), check=check, cache=False
        )

    return judge_compiled(compile_, partial(compare, plan))
