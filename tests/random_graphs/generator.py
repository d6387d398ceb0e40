"""Grows a random program from a seed, keeping each step that PyTorch accepts at every size."""

import random

import torch

from tests.random_graphs.program import Kind, Program, Source, Step
from tests.random_graphs.steps import FLOATS, INTEGERS, MOTIFS, PROPOSALS

FIXED_SIZES = [1, 2, 3, 4, 6, 8, 16, 18]
RANKS = [1, 2, 2, 3, 3, 4, 4]
MAX_ELEMENTS = 200_000
MAX_MAGNITUDE = 4096
MAX_RANK = 5


class Draw(random.Random):
    """Random choices, about the program that is being grown and the tensor that a step is for."""

    def begin(self):
        names = self.sample("mnk", self.choice([0, 1, 1, 2, 2, 2, 3]))
        least = {name: self.choice([0, 0, 1, 1, 3]) for name in names}
        all_sizes = [{"m": 5, "n": 7, "k": 11}, least, {"m": 19, "n": 33, "k": 4}]
        all_sizes.append({name: max(size, 1) for name, size in least.items()})
        all_sizes += [{n: self.choice([least[n], 3, 4, 9, 16]) for n in names} for _ in range(2)]
        distinct = dict.fromkeys(tuple((n, sizes[n]) for n in names) for sizes in all_sizes)
        self.program = Program([dict(sizes) for sizes in distinct])
        shape = [*names, *self.choices(FIXED_SIZES, k=self.choice(RANKS) - len(names))]
        self.shuffle(shape)
        dtypes = [torch.float32] * 8 + FLOATS + INTEGERS
        main = self.choice(dtypes[:14])
        for role in ("input", "input", "input", "state"):
            dtype = main if self.random() < 0.7 else self.choice(dtypes)
            own = shape
            if self.program.lines and self.random() < 0.6:
                own = [self.choice([x, x, x, 1]) for x in shape[self.randrange(len(shape)) :]]
            if role == "state":
                own = [1 if size in names else size for size in own]
            self.program.lines.append(Source(role, tuple(own), dtype, self.getrandbits(32)))
        self.values = [self.program.eager(sizes) for sizes in self.program.sizes]

    def other(self, exact=False):
        """The number of a line, which is likelier to be a late one."""
        lines = [
            number
            for number, line in enumerate(self.program.lines[: len(self.values[0])])
            if getattr(line, "role", "") != "weight"
            and not (exact and number in self.program.inexact)
        ]
        return self.choice(self.choice([lines, lines[-4:], lines[-1:]]))

    def axis(self):
        return self.randrange(max(self.values[0][self.subject].ndim, 1))

    def fixed_shape(self):
        """The subject's, with 1 for each size that varies."""
        shapes = (values[self.subject].shape for values in self.values)
        return [sizes[0] if len(set(sizes)) == 1 else 1 for sizes in zip(*shapes, strict=True)]

    def weight(self, *shape):
        if torch.Size(shape).numel() > MAX_ELEMENTS:
            raise ValueError("too large")
        dtype = self.values[0][self.subject].dtype
        self.program.lines.append(Source("weight", shape, dtype, self.getrandbits(32)))
        return len(self.program.lines) - 1

    def step(self, text, function, kind, *others, mutates=False):
        return Step(text, function, (self.subject, *others), kind, mutates)

    def extend(self, propose, follows=False):
        """Adds one step of the given sort, if the first few that it proposes have a good one."""
        program, length = self.program, len(self.program.lines)
        for _ in range(4):
            self.subject = length - 1 if follows else self.other()
            try:
                step = propose(self, self.values[0][self.subject])
                program.lines.append(step)
                values = self._try(step)
            except (
                RuntimeError,
                IndexError,
                ValueError,
                TypeError,
                AttributeError,
                AssertionError,
            ):
                values = None
            if values:
                self.values = values
                self._track_errors(step)
                return
            del program.lines[length:]

    def _try(self, step):
        program, results = self.program, []
        if step.kind in (Kind.JUMPS, Kind.STEEP) and program.inexact & set(step.operands):
            return None
        for sizes in program.sizes:
            values = program.eager(sizes)
            result, others = values[-1], [values[x] for x in step.operands[1:]]
            if result.numel() > MAX_ELEMENTS or result.ndim > MAX_RANK:
                return None
            if result.is_floating_point() and not (result.abs() <= MAX_MAGNITUDE).all():
                return None
            if step.mutates and any(_shares_memory(result, x) for x in others):
                return None  # PyTorch leaves the order of such reads and writes open
            if not results and not result.numel():
                return None
            if results and result.ndim != results[0][-1].ndim:
                return None  # PyTorch's attention skips broadcasting when an operand is empty
            results.append(values)
        if not result.is_floating_point() and program.inexact & set(step.operands):
            return None
        return results

    def _track_errors(self, step):
        program, number = self.program, len(self.program.lines) - 1
        if not self.values[0][number].is_floating_point():
            return
        inherited = bool(program.inexact & set(step.operands))
        operands = [values[x] for values in self.values for x in step.operands]
        narrow = self.values[0][number].element_size() == 2
        match step.kind:
            case Kind.ARITHMETIC:
                rounds = inherited or (narrow and not all(map(_has_few_bits, operands)))
            case Kind.SUMS:
                rounds = inherited or narrow or not all(map(_has_few_bits, operands))
            case _:
                rounds = step.kind in (Kind.ROUNDS, Kind.STEEP)
        if rounds:
            program.noisy.add(number)
        if rounds or inherited:
            program.inexact.add(number)
            for values in self.values if step.mutates else ():
                program.inexact |= {
                    n for n, x in enumerate(values) if _shares_memory(x, values[-1])
                }


def _shares_memory(a, b):
    return a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr() != 0


def _has_few_bits(x):
    sixteenths = x.double() * 16
    return bool(((sixteenths == sixteenths.round()) & (sixteenths.abs() <= 256)).all())


def generate(seed):
    draw = Draw(seed)
    draw.begin()
    program, wanted = draw.program, draw.randint(3, 12)
    steps = {}
    with torch.no_grad():
        while len(steps) < wanted:
            run = draw.choice(MOTIFS) if draw.random() < 0.3 else [draw.choice(PROPOSALS)]
            for position, propose in enumerate(run):
                draw.extend(propose, follows=position > 0)
            steps = {n: x for n, x in enumerate(program.lines) if isinstance(x, Step)}
    read = {operand for step in steps.values() for operand in step.operands}
    written = {step.operands[0] for step in steps.values() if step.mutates}
    program.outputs = [n for n in steps if n not in read or draw.random() < 0.1]
    # What a write through a view changes shows in the tensor that it is a view of.
    for number in written:
        values = draw.values[0]
        base = next(n for n, x in enumerate(values) if _shares_memory(x, values[number]))
        program.outputs += [] if base in program.outputs else [base]
    return program
