"""A seed's program, with its inputs and what eager PyTorch makes of them."""

import importlib.util
import itertools
import random
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from tests.random_programs.generator import WIDTH, write

# The lengths of `x` and of `y`. The example has the first at which eager returns.
LENGTHS = (5, 3), (6, 4), (3, 7), (1, 1), (1, 4), (2, 1), (2, 2), (4, 4), (4, 6), (7, 2), (9, 5)
WIDTHS = 3, 5, 2, 1
# The ranges of the values, in halves. The lopsided ones reach the other side of `all` and `any`.
RANGES = (-6, 6), (-2, 6), (-6, 2), (-2, 2)
MAX_OPERATIONS = 2000
# Multiples of GRAIN whose magnitudes sum to less than LARGE add up exactly in float32, in any
# order, and a product of two that is such a number too has not been rounded.
GRAIN, LARGE = 2.0**-6, 2.0**12


@dataclass(frozen=True)
class Case:
    inputs: tuple[torch.Tensor, torch.Tensor]
    expected: list[torch.Tensor] | Exception

    @property
    def raises(self):
        return isinstance(self.expected, Exception)


@dataclass(frozen=True)
class Program:
    source: str
    module: torch.nn.Module
    shapes: dict[str, str]
    cases: list[Case]

    @property
    def example(self):
        return next(case.inputs for case in self.cases if not case.raises)


class _UnfitError(Exception):
    """The run is too long, or rounding could decide one of its branches."""


class _Exactness(TorchDispatchMode):
    """Stops a run in which an operator reads a value that may have been rounded."""

    def __init__(self):
        super().__init__()
        self.operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations += 1
        if self.operations > MAX_OPERATIONS:
            raise _UnfitError
        for value in pytree.tree_leaves(args):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                values = value.detach().numpy()
                if (values % GRAIN).any() or not abs(values).sum() < LARGE:
                    raise _UnfitError
        return function(*args, **(kwargs or {}))


def run_eagerly(module, all_inputs):
    """A case for each of the inputs on which no branch can depend on rounding."""
    cases = []
    for inputs in all_inputs:
        copies = [x.clone() for x in inputs]
        try:
            with torch.no_grad(), _Exactness():
                expected = pytree.tree_leaves(module(*copies))
        except _UnfitError:
            continue
        except (AssertionError, IndexError, RuntimeError, ValueError) as error:
            expected = error
        cases.append(Case(inputs, expected))
    return cases


def _draw(rng, shape, low, high):
    values = [rng.randint(low, high) for _ in range(torch.Size(shape).numel())]
    return torch.tensor(values, dtype=torch.float32).reshape(shape)


def _inputs(rng, widths):
    for ((n, m), width), limits in itertools.product(zip(LENGTHS, itertools.cycle(widths)), RANGES):
        yield _draw(rng, (n, width), *limits) / 2, _draw(rng, (m,), *rng.choice(RANGES)) / 2


@contextmanager
def imported(source, name):
    """The `Model` of `source`, from a real file, which lasts as long as the context."""
    with TemporaryDirectory(prefix="random-program-") as folder:
        path = Path(folder, f"{name}.py")
        path.write_text(source)
        spec = importlib.util.spec_from_file_location(name, path)
        sys.modules[name] = file = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(file)
            yield file.Model().eval()
        finally:
            del sys.modules[name]


@contextmanager
def generate(seed):
    """The seed's first program for which eager returns on at least half of the inputs."""
    rng = random.Random(seed)
    while True:
        has_weights = rng.random() < 0.6
        source = write(rng, has_weights)
        with imported(source, f"program_{seed}") as module:
            for parameter in module.parameters():
                parameter.data = _draw(rng, parameter.shape, -1, 1)
            inputs = list(_inputs(rng, [WIDTH] if has_weights else WIDTHS))
            cases = run_eagerly(module, inputs)
            if 2 * sum(not case.raises for case in cases) >= len(inputs):
                shapes = {"x": f"n, {WIDTH if has_weights else 'width'}", "y": "m"}
                yield Program(source, module, shapes, cases)
                return
