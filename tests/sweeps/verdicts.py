"""What a sweep says of one model, and of all of them."""

import re
import traceback
from collections import Counter, defaultdict
from typing import NamedTuple

import rushlight

OUTCOMES = "right", "refused", "wrong", "crashed"


class Verdict(NamedTuple):
    outcome: str
    reason: str = ""


def crashed(cause):
    return Verdict("crashed", cause)


def worst(verdicts):
    return max(verdicts, key=lambda verdict: OUTCOMES.index(verdict.outcome))


def judge_compiled(compile_, compare):
    """The verdict of `compare(model)` on the program that `compile_(check=...)` gives.

    The model is compiled as a user would, with the check. The check turns a wrong answer into a
    refusal, so what it refuses is compiled again without it, to learn which of the two it was.
    """
    verdict = Verdict("right")
    try:
        try:
            program = compile_(check=True)
        except (rushlight.CompileError, rushlight.ShapeError) as error:
            verdict = Verdict("refused", str(error))
            if not _comes_from_the_check(error):
                return verdict
            program = compile_(check=False)
        try:
            model = program.load(threads=1)
        except rushlight.InputError as error:  # It wants a custom operator from its caller.
            return Verdict("refused", f"at loading: {error}")
        with model:
            return worst([verdict, compare(model)])
    except Exception:
        return crashed(traceback.format_exc(limit=-12))


def _comes_from_the_check(error):
    frames = traceback.walk_tb(error.__traceback__)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(name.startswith("rushlight.compiler.check") for name in modules)


def headline(verdict):
    """One line of the reason: a traceback's last, or a message's first two."""
    lines = [line.strip() for line in verdict.reason.splitlines() if line.strip()]
    return " ".join(lines[-1:] if verdict.outcome == "crashed" else lines[:2])[:240]


def _gist(verdict):
    """The headline without the places, code and numbers that are particular to one model."""
    text, first = headline(verdict), verdict.reason.partition("\n")[0]
    if verdict.outcome != "crashed" and not first.endswith(":"):
        text = first
    text = re.sub(r"\S+\.py:\d+|`[^`]*`| \(with .*", "…", text)
    return re.sub(r"\b\d+\b", "N", text)[:160]


def summary(verdicts):
    """The counts, after the names of what is not right, grouped by message."""
    groups = defaultdict(list)
    for name, verdict in sorted(verdicts.items()):
        if verdict.outcome != "right":
            groups[verdict.outcome, _gist(verdict)].append(str(name))
    lines = [
        f"{len(names)} {outcome}: {gist}\n    {' '.join(names)}"
        for (outcome, gist), names in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    counts = Counter(verdict.outcome for verdict in verdicts.values())
    return "\n".join([*lines, ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES)])


def passes(verdicts, percent):
    """Whether none is wrong or crashed, and at least `percent` are right."""
    counts = Counter(verdict.outcome for verdict in verdicts.values())
    is_sound = not counts["wrong"] and not counts["crashed"]
    return is_sound and 100 * counts["right"] >= percent * len(verdicts)
