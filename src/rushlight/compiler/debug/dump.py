"""Writes what each stage of a compile makes, as text files in a folder."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rushlight.compiler.codegen import machine
from rushlight.compiler.codegen.targets import Target
from rushlight.compiler.graph import Graph, Node, subgraphs
from rushlight.compiler.graph.printer import format_graph
from rushlight.compiler.kernels.fusion import plan_buffers
from rushlight.compiler.kernels.kernel import Kernel
from rushlight.compiler.kernels.loop_ir.printer import format_function
from rushlight.compiler.kernels.lower import lower
from rushlight.format.executable.disassembler import disassemble
from rushlight.format.executable.program import Debug, Executable


class Dump:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._case = ""
        self._stages = 0

    def start_case(self, method: str, number: int) -> None:
        """The graphs that follow are those of this case."""
        self._case, self._stages = f"{re.sub(r'[^0-9A-Za-z_]', '_', method)}.{number}", 0

    def graph(self, stage: str, graph: Graph, notes: dict[Node, str] | None = None) -> None:
        text = format_graph(graph, sites=True, notes=notes)
        self._write(f"graphs/{self._case}/{self._stages:02}-{stage}.txt", text)
        self._stages += 1

    def fusion(self, graph: Graph) -> None:
        self.graph("fusion", graph, _reasons(graph))

    def kernels(self, kernels: Iterable[Kernel], targets: Sequence[Target]) -> None:
        for kernel in kernels:
            self._write(f"kernels/{kernel.name}/graph.txt", format_graph(kernel.graph()))
            for target in targets:
                function = lower(kernel, target.unit).function
                stem = f"kernels/{kernel.name}/{target.name}"
                self._write(f"{stem}.loops.txt", format_function(function))
                self._write(f"{stem}.s", machine.assembly(function, target))

    def bytecode(self, executable: Executable, debug: Debug) -> None:
        self._write("bytecode.txt", disassemble(executable, debug))

    def _write(self, name: str, text: str) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8")


def _reasons(graph: Graph) -> dict[Node, str]:
    stored = plan_buffers(graph)
    notes = {}
    for node in graph.live_nodes():
        notes[node] = f"stored, since {stored[node]}" if node in stored else "fused"
        for inner in subgraphs(node.op).values():
            notes |= _reasons(inner)
    return notes
