"""Judges a seeded draw of the base models of transformers, built small with random weights."""

import argparse
import itertools
import json
import sys
import textwrap
from pathlib import Path

import huggingface_hub.constants
import transformers

from tests.architectures.eligibility import SEED, Plan, find_plan, in_drawn_order
from tests.architectures.judge import judge
from tests.sweeps import verdicts, workers

PERCENT_RIGHT = 90
_SECONDS_IN_EAGER = 60


def draw(names, count, jobs):
    """The plans of the first `count` names that have one, and why those before them have none."""
    found = {}

    def is_short(_):
        return sum(isinstance(plan, Plan) for plan in found.values()) < count

    wanted = itertools.takewhile(is_short, names)
    for name, plan in workers.results(
        find_plan, wanted, died=str, seconds=_SECONDS_IN_EAGER, jobs=jobs
    ):
        found[name] = plan
    plans, ineligible = [], {}
    for name in names:
        if len(plans) == count:
            break
        if isinstance(found[name], Plan):
            plans.append(found[name])
        else:
            ineligible[name] = found[name]
    return plans, ineligible


def _record(plan):
    return {"recipe": plan.recipe, "shapes": plan.feed.declared(), **plan.feed.constants}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.architectures", description=__doc__)
    parser.add_argument("names", nargs="*", help="judge these model types, and give whole reasons")
    parser.add_argument("--count", type=int, default=100, help="how many to draw")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--seconds", type=float, default=300, help="processor time for each")
    parser.add_argument("--json", type=Path, default=Path("build/architectures.json"))
    parser.add_argument("--list", action="store_true", help="only print the draw")
    options = parser.parse_args()
    if options.jobs < 1 or options.count < 1:
        parser.error("--jobs and --count must be at least 1")
    if unknown := set(options.names) - set(in_drawn_order()):
        parser.error(f"AutoModel has no {', '.join(sorted(unknown))}")
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # Some default configs name a backbone there.
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)

    names = list(dict.fromkeys(options.names))
    plans, ineligible = draw(names or in_drawn_order(), len(names) or options.count, options.jobs)
    for name, reason in ineligible.items():
        print(f"{name} is not eligible: {reason}")
    print(f"{len(plans)} of the {len(plans) + len(ineligible)} tried are eligible", flush=True)
    if options.list:
        for plan in plans:
            print(plan.model_type, _record(plan))
        return 0

    found, models = {}, {}
    report = {"transformers": transformers.__version__, "seed": SEED, "ineligible": ineligible}
    options.json.parent.mkdir(parents=True, exist_ok=True)
    for plan, verdict in workers.results(
        judge, plans, died=verdicts.crashed, seconds=options.seconds, jobs=options.jobs
    ):
        name = plan.model_type
        found[name], models[name] = verdict, {**verdict._asdict(), **_record(plan)}
        options.json.write_text(json.dumps({**report, "models": models}, indent=1))
        print(f"{name} {verdict.outcome} {verdicts.headline(verdict)}".rstrip(), flush=True)
        if names and verdict.reason:
            print(textwrap.indent(verdict.reason, "    "), flush=True)
    print(verdicts.summary(found))
    return int(not found or not verdicts.passes(found, PERCENT_RIGHT))


if __name__ == "__main__":
    sys.exit(main())
