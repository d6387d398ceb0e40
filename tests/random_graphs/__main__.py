"""Judges many random programs. Each seed always gives the same program."""

import argparse
import faulthandler
import sys
import textwrap
from collections import Counter

import torch

from tests.compiler.sketch import BEST
from tests.random_graphs.generator import generate
from tests.random_graphs.judge import judge


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.random_graphs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--target", default=BEST.name)
    options = parser.parse_args()
    faulthandler.enable()
    torch.set_num_threads(1)
    counts = Counter(dict.fromkeys(("right", "refused", "wrong", "crashed"), 0))
    wild = Counter()
    for seed in range(options.first, options.first + options.count):
        program = generate(seed)
        outcome, reason, inputs = judge(program, options.target)
        wild.update(inputs)
        counts[outcome] += 1
        print(f"{seed} {outcome} {reason}".rstrip(), flush=True)
        if outcome != "right":
            print(textwrap.indent(str(program), "    "), flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    print("Sets of wild inputs:", ", ".join(f"{count} {name}" for name, count in wild.items()))
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
