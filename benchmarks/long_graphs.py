"""Time the compiler on long graphs: running sums of symbolic integers, and a chain of operators.

Rushlight's time is that of a cold compile from the exported program, plus that of building,
fingerprinting and printing the same graph. PyTorch's export is reported apart. Every measurement
has a fresh process and an empty cache.
"""

import argparse
import itertools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.machine import describe_machine
from benchmarks.stopwatch import Span, Stopwatch
from benchmarks.table import markdown, quantity
from benchmarks.worker import Worker
from rushlight.compiler.graph import DType, Graph, TensorType, build
from rushlight.compiler.graph.fingerprint import fingerprint
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.symbolic.expr import symbol


class RunningSums(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.example = torch.arange(length)
        self.dynamic_shapes = None

    def forward(self, x: Tensor) -> list[int]:
        return list(itertools.accumulate(x.tolist()))

    def graph(self) -> Graph:
        graph, length = Graph(), len(self.example)
        x = graph.add_input(TensorType(DType.INT64, (length,)))
        items = [build.item(build.reshape(build.narrow(x, 0, i, 1), ())) for i in range(length)]
        graph.outputs = [build.full(graph, (), s, DType.INT64) for s in itertools.accumulate(items)]
        return graph


class Chain(nn.Module):
    def __init__(self, length: int) -> None:
        super().__init__()
        self.pairs = length // 2
        self.example = torch.linspace(-1, 1, 32)
        self.dynamic_shapes = ({0: torch.export.Dim("size")},)

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.pairs):
            x = (x + 1.0).sin()
        return x

    def graph(self) -> Graph:
        graph = Graph()
        x = graph.add_input(TensorType(DType.FLOAT32, (symbol("size"),)))
        for _ in range(self.pairs):
            x = build.apply("sin", x + 1.0)
        graph.outputs = [x]
        return graph


GRAPHS: dict[str, type[RunningSums | Chain]] = {"sums": RunningSums, "chain": Chain}


class Times(NamedTuple):
    export: float
    printing: float  # Building, fingerprinting and printing the graph.
    compiling: float

    @property
    def ours(self) -> float:
        return self.printing + self.compiling


class Compilers:
    def __init__(self, name: str, length: int, cache: Path, clock: str) -> None:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
        self._module = GRAPHS[name](length).eval()
        self._cache, self._clock = cache, Span._fields.index(clock)

    def rushlight(self) -> Times:
        import torch._dynamo

        from rushlight import compile as compile_program

        module, x = self._module, self._module.example
        watch = Stopwatch()
        graph = module.graph()
        fingerprint(graph)
        format_graph(graph)
        printing = watch.lap()
        source = torch.export.export(module, (x,), dynamic_shapes=module.dynamic_shapes)
        exporting = watch.lap()
        program = compile_program(source, check=False, cache=self._cache)
        compiling = watch.lap()
        np.testing.assert_allclose(program.load()(x.numpy()), np.asarray(module(x)), atol=1e-5)
        return Times(*(span[self._clock] for span in (exporting, printing, compiling)))

    def torch_compile(self) -> float:
        import torch._inductor.compile_fx

        torch._dynamo.config.capture_scalar_outputs = True
        watch = Stopwatch()
        torch.compile(self._module, fullgraph=True)(self._module.example)
        return watch.lap()[self._clock]


def fresh(method: str, name: str, length: int, clock: str, patience: float | None = None) -> Any:
    print(f"{name} of {length}: {method}", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory() as cache,
        Worker(Compilers, name, length, Path(cache), clock) as worker,
    ):
        return worker.ask(method, patience=patience)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.long_graphs", description=__doc__)
    add = parser.add_argument
    add("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    add("--lengths", nargs="+", type=int, default=[2000, 20000])
    add("--no-peer", action="store_true", help="leave out torch.compile on the first sums")
    add("--patience", type=float, default=240, help="seconds until torch.compile is stopped")
    add("--clock", choices=Span._fields, default="elapsed", help="cpu suits a busy machine")
    options = parser.parse_args()
    first = options.lengths[0]

    times: dict[tuple[str, int], Times] = {}
    rows = []
    for name, length in itertools.product(options.graphs, options.lengths):
        time = times[name, length] = fresh("rushlight", name, length, options.clock)
        growth = f"{time.ours / times[name, first].ours:.1f}×"
        rows.append([f"{name} of {length:,}", *map(quantity, time), growth])
    header = ["Graph", "torch.export", "Build, fingerprint, print", "Compile", "Growth of ours"]
    print(f"{describe_machine()}.\n\n{markdown(header, rows)}", flush=True)

    if "sums" in options.graphs and not options.no_peer:
        time, bound = times["sums", first], ""
        try:
            peer = fresh("torch_compile", "sums", first, options.clock, options.patience)
        except TimeoutError:
            peer, bound = options.patience, "more than "
        print(
            f"\ntorch.compile takes {bound}{quantity(peer)} for the sums of {first:,}: {bound}"
            f"{peer / time.ours:.1f} times Rushlight's time, and "
            f"{peer / (time.ours + time.export):.1f} times that with the export."
        )


if __name__ == "__main__":
    main()
