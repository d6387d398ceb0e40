"""Time cold and warm compiles, from the exported program to a file, against AOTInductor's.

Each compile runs in a fresh process, so a warm one has only what the cold one left on disk.
Neither imports nor the export are timed. CPU time includes that of child processes, and depends
less than the elapsed time does on what else the machine is doing.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import models
from benchmarks.compare import turns
from benchmarks.engines import ENGINES, OURS
from benchmarks.machine import describe_machine
from benchmarks.stopwatch import Span, Stopwatch
from benchmarks.table import markdown, quantity
from benchmarks.worker import Worker

PEER = "aotinductor"


class Compilers:
    """One method for each engine, which compiles with its cache in `folder` and gives the time."""

    def __init__(self, model: str, folder: Path) -> None:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "cache")
        self._exported = models.load(model).export()
        self._folder = folder

    def rushlight(self) -> Span:
        from rushlight import compile as compile_program

        watch = Stopwatch()
        program = compile_program(self._exported, check=False, cache=self._folder / "cache")
        program.save(self._folder / "model.rush")
        return watch.lap()

    def aotinductor(self) -> Span:
        import torch._inductor.compile_fx

        watch = Stopwatch()
        torch._inductor.aoti_compile_and_package(
            self._exported, package_path=str(self._folder / "model.pt2")
        )
        return watch.lap()


def cold_and_warm(model: str, engine: str) -> list[Span]:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for state in ("cold", "warm"):
            with Worker(Compilers, model, Path(folder)) as worker:
                times.append(worker.ask(engine))
            print(f"{model}, {engine}, {state}: {times[-1]}", file=sys.stderr)
    return times


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.compile_times", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=models.MODELS, default=["minilm", "resnet50"])
    add("--engines", nargs="+", choices=[OURS, PEER], default=[OURS, PEER])
    add("--rounds", type=int, default=1, help="AOTInductor takes minutes a round")
    options = parser.parse_args()

    rows = []
    for model in options.models:
        samples: dict[str, list[list[Span]]] = {engine: [] for engine in options.engines}
        for engine in turns(options.engines, options.rounds):
            samples[engine].append(cold_and_warm(model, engine))
        for (index, state), clock in itertools.product(enumerate(("cold", "warm")), Span._fields):
            medians = {
                engine: statistics.median(getattr(pair[index], clock) for pair in pairs)
                for engine, pairs in samples.items()
            }
            ratio = f"{medians[PEER] / medians[OURS]:.1f}×" if len(medians) == 2 else ""
            rows.append([f"{model}, {state}, {clock}", *map(quantity, medians.values()), ratio])

    print(f"{describe_machine()}. Rounds: {options.rounds}.\n")
    print(markdown(["Compile", *(ENGINES[name].title for name in samples), "Speed-up"], rows))


if __name__ == "__main__":
    main()
