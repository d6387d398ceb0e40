"""Call MiniLM at random lengths: does a new length cost more than a repeat? Does memory grow?"""

import argparse
import statistics
from collections import defaultdict

import numpy as np

from benchmarks.artefacts import artefact
from benchmarks.engines import ENGINES, OURS
from benchmarks.machine import default_threads, describe_machine
from benchmarks.session import Session
from benchmarks.table import markdown, quantity
from benchmarks.worker import Worker

LONGEST = 512


def first_over_repeat(lengths: list[int], seconds: list[float]) -> list[float]:
    """For each length that recurs, the time of its first call over the median of its later ones."""
    by_length = defaultdict(list)
    for length, time in zip(lengths, seconds, strict=True):
        by_length[length].append(time)
    return [first / statistics.median(later) for first, *later in by_length.values() if later]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.new_lengths", description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=[OURS])
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--reuse", action="store_true", help="keep Rushlight's last file")
    options = parser.parse_args()

    generator = np.random.default_rng(0)
    lengths = generator.integers(1, LONGEST, options.calls, endpoint=True).tolist()
    if len(set(lengths)) == len(lengths):
        parser.error(f"no length recurs in {options.calls} calls; ask for more")
    tokens = [generator.integers(1000, 30000, (1, length)) for length in lengths]
    inputs = [(input_ids, np.ones_like(input_ids)) for input_ids in tokens]
    longest = lengths.index(max(lengths))

    rows = []
    for engine in options.engines:
        folder = artefact("minilm", engine, rebuild=engine == OURS and not options.reuse)
        with Worker(Session, engine, options.threads) as worker:
            worker.ask("load", folder)
            seconds, memory = map(list, zip(*worker.ask("trace", inputs), strict=True))
        ratios = first_over_repeat(lengths, seconds)
        rows.append(
            [
                ENGINES[engine].title,
                quantity(statistics.mean(seconds)),
                f"{statistics.median(ratios):.3f}×",
                f"{statistics.geometric_mean(ratios):.3f}×",
                quantity(memory[longest] - memory[0], "bytes"),
                quantity(max(memory[longest:]) - memory[longest], "bytes"),
            ]
        )

    print(
        f"{describe_machine()}. Threads: {options.threads}. {options.calls} calls at "
        f"{len(set(lengths))} lengths; the longest, {max(lengths)}, comes in call {longest + 1}.\n"
    )
    header = ["Engine", "Mean call", "New ÷ repeat: median", "Geometric mean"]
    print(markdown([*header, "Memory growth up to the longest", "After it"], rows))


if __name__ == "__main__":
    main()
