"""Judges many random Python programs. Each seed always gives the same program."""

import argparse
import sys
import textwrap

from tests.random_programs.judge import judge
from tests.random_programs.program import generate
from tests.sweeps import verdicts, workers

PERCENT_RIGHT = 95


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.random_programs", description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", help="judge these, and give whole reasons")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--seconds", type=float, default=120, help="processor time for each")
    parser.add_argument("--show", type=int, metavar="SEED", help="only print this seed's source")
    options = parser.parse_args()
    if options.jobs < 1 or options.count < 1:
        parser.error("--jobs and --count must be at least 1")
    if options.show is not None:
        with generate(options.show) as program:
            sizes = [tuple(x.shape) for x in program.example]
            print(f"# shapes={program.shapes}, with an example of sizes {sizes}\n{program.source}")
        return 0
    seeds = options.seeds or range(options.first, options.first + options.count)
    found = {}
    for seed, verdict in workers.results(
        judge, seeds, died=verdicts.crashed, seconds=options.seconds, jobs=options.jobs
    ):
        found[seed] = verdict
        print(f"{seed} {verdict.outcome} {verdicts.headline(verdict)}".rstrip(), flush=True)
        if verdict.outcome in ("wrong", "crashed") or (options.seeds and verdict.reason):
            print(textwrap.indent(verdict.reason, "    "), flush=True)
    print(verdicts.summary(found))
    return int(not verdicts.passes(found, PERCENT_RIGHT))


if __name__ == "__main__":
    sys.exit(main())
