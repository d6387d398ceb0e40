"""A straight-line PyTorch program, which can run eagerly, with added noise, or under export."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

import torch
from torch import nn


class Kind(Enum):
    """What a step does to rounding errors, which decides how closely results are compared."""

    MOVES = "keeps its operands' errors and adds none"
    ARITHMETIC = "rounds in one possible way, so it is exact on exact operands"
    SUMS = "is exact on exact operands that have few bits"
    ROUNDS = "may round differently in another implementation"
    JUMPS = "is not continuous, so it takes only exact operands"
    STEEP = "rounds, and has a pole, so it takes only exact operands"


@dataclass(frozen=True)
class Step:
    text: str  # with {0}, {1} for the operands
    function: Callable[..., torch.Tensor]
    operands: tuple[int, ...]
    kind: Kind
    mutates: bool = False  # its first operand


@dataclass(frozen=True)
class Source:
    role: str  # "input", "weight" or "state"
    shape: tuple[int | str, ...]
    dtype: torch.dtype
    seed: int

    def make(self, sizes):
        """Small multiples of a quarter, on which sums are exact and ties are common."""
        shape = [sizes.get(size, size) for size in self.shape]
        whole = torch.randint(-8, 9, shape, generator=torch.Generator().manual_seed(self.seed))
        if self.dtype is torch.bool:
            return whole > 0
        return (whole / 4 if self.dtype.is_floating_point else whole).to(self.dtype)


@dataclass
class Program:
    sizes: list[dict[str, int]]  # at which it is run. The first is the traced example.
    lines: list[Source | Step] = field(default_factory=list)
    noisy: set[int] = field(default_factory=set)  # the lines that may add a rounding error
    inexact: set[int] = field(default_factory=set)  # the lines whose values may hold one
    outputs: list[int] = field(default_factory=list)

    def sources(self, *roles):
        lines = enumerate(self.lines)
        return {n: x for n, x in lines if isinstance(x, Source) and (not roles or x.role in roles)}

    def run(self, given, disturb=None):
        """The value of each line, from those of the sources.

        `disturb` gets each step's number, value and operands, and may change the value in place.
        """
        values = []
        for number, line in enumerate(self.lines):
            if isinstance(line, Source):
                values.append(given[number])
                continue
            operands = [values[x] for x in line.operands]
            values.append(line.function(*operands))
            if disturb is not None:
                disturb(number, values[-1], operands)
        return values

    def eager(self, sizes, noise=None):
        """`noise` is a generator."""

        def disturb(number, value, operands):
            if noise is not None and number in self.noisy and 0 not in value.stride():
                _disturb(value, operands, noise)

        return self.run({n: x.make(sizes) for n, x in self.sources().items()}, disturb)

    def __str__(self):
        def text(line):
            if isinstance(line, Source):
                return f"{line.role}({list(line.shape)}, {line.dtype})"
            return line.text.format(*(f"v{x}" for x in line.operands))

        lines = [f"v{number} = {text(line)}" for number, line in enumerate(self.lines)]
        return "\n".join([*lines, f"return {', '.join(f'v{x}' for x in self.outputs)}"])


def _disturb(value, operands, generator):
    """By one unit in the last place of the largest number that is involved."""
    largest = max(
        (float(x.double().abs().max()) for x in (value, *operands) if x.numel()), default=0
    )
    signs = torch.randint(2, value.shape, generator=generator) * 2 - 1
    value.add_(signs.to(value.dtype) * (largest * torch.finfo(value.dtype).eps))


class ProgramModule(nn.Module):
    def __init__(self, program):
        super().__init__()
        self.program = program
        for number, source in program.sources("weight", "state").items():
            self.register_buffer(f"v{number}", source.make({}))

    def forward(self, a, b, c):
        given = dict(zip(self.program.sources("input"), (a, b, c), strict=True))
        given |= {n: getattr(self, f"v{n}") for n in self.program.sources("weight", "state")}
        values = self.program.run(given)
        return tuple(values[number] for number in self.program.outputs)
