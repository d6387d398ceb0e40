"""Refuses a model whose trace does not say all that the model does.

A trace is one call, run on tensors with no values. It misses what that call leaves in Python for
the next one, and it misleads code that catches its errors or asks what kind of thing it was given.
"""

import contextlib
import itertools
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from rushlight.compiler.frontend import failures, hazards, internals, schemas, sites
from rushlight.compiler.frontend.agreement import Noise, agrees, spell, visible
from rushlight.compiler.frontend.cases import TracedMethod
from rushlight.compiler.frontend.coverage import Coverage
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.frontend.module_source import ModuleSource
from rushlight.compiler.frontend.python_state import (
    Place,
    Snapshot,
    WasRead,
    WriteOnly,
    has_same_value,
)
from rushlight.compiler.frontend.source import Conduct, Export
from rushlight.compiler.frontend.trials import sizes_around, trial_sizes
from rushlight.compiler.frontend.variants import Variant
from rushlight.compiler.frontend.weights import Weights
from rushlight.compiler.graph.types import Array

_MOST_THRESHOLDS = 4
# Lookups and imports fail on first use or by design, so an eager call that follows proves nothing.
_ORDINARY_ERRORS = (LookupError, AttributeError, ImportError, StopIteration, GeneratorExit)


class _Caller:
    """Calls one method in PyTorch, and puts its tensors of state back after each call."""

    def __init__(self, method: TracedMethod, source: ModuleSource, weights: Weights) -> None:
        self.method, self.source = method, source
        self.state_paths = weights.state
        self._state = [x for path in weights.state for x in weights.copies(path)]

    def eager(self, sizes: Sizes, turn: int = 0, noise: int | None = None) -> list[Array] | None:
        return self._call(self.source.run, self.source.inputs(sizes, turn), noise)

    def keeping_inputs(self, sizes: Sizes) -> list[Place]:
        """Makes a call, and gives the places in which it leaves something of its inputs' values."""
        before, inputs = self.source.snapshot(), self.source.inputs(sizes)
        taint = _Taint(inputs)

        def run(inputs: Sequence[Any]) -> Any:
            with taint:
                return self.source.run(inputs)

        self._call(run, inputs, None)
        return [place for place, _, value in before.changes() if taint.reaches(value)]

    def fresh(self, sizes: Sizes, turn: int = 0, noise: int | None = None) -> list[Array] | None:
        with self.source.preserved():
            return self.eager(sizes, turn, noise)

    def traced(self, export: Export, sizes: Sizes) -> list[Array] | None:
        program = export.program

        def run(inputs: Sequence[Any]) -> Any:
            held = program.constants | program.state_dict
            return program.graph_module(
                *(
                    inputs[export.ports[spec.arg.name]]
                    if spec.kind is InputKind.USER_INPUT
                    else held[spec.target or ""]
                    for spec in program.graph_signature.input_specs
                )
            )

        with self.source.preserved():
            return self._call(run, self.source.inputs(sizes), None)

    def _call(
        self, run: Callable[[Sequence[Any]], Any], inputs: list[Any], noise: int | None
    ) -> list[Array] | None:
        """The results, and then what is left in the inputs. None if PyTorch fails."""
        mode = None if noise is None else Noise(noise)
        inputs = mode.disturbed(inputs) if mode else inputs
        with internals.restored(self._state), contextlib.suppress(Exception):
            with hazards.guarded(self.method), mode or contextlib.nullcontext():
                leaves = run(inputs)
            return [visible(x) for x in (*leaves, *inputs) if not isinstance(x, str | None)]
        return None

    def mismatch(
        self, actual: list[Array], expected: list[Array], sizes: Sizes, turn: int = 0
    ) -> str | None:
        """How `actual` differs from `expected`, which is what a fresh call gives."""
        if len(actual) != len(expected):
            return "it has another number of results."
        for at, pair in enumerate(zip(actual, expected, strict=True)):

            def rerun(noise: int | None, at: int = at) -> Array | None:
                again = self.fresh(sizes, turn, noise)
                return again[at] if again and len(again) == len(expected) else None

            if not agrees(*pair, rerun):
                return spell("a result", *pair)
        return None


def verify(methods: Sequence[TracedMethod], weights: Weights) -> None:
    callers = [_Caller(m, m.source, weights) for m in methods if type(m.source) is ModuleSource]
    with internals.quiet():
        for writer in callers:
            changes = [variant for variant in writer.method.variants if _changed(variant, weights)]
            for variant, reader in itertools.product(changes[:2], callers):
                _verify_state(writer, variant, reader, _changed(variant, weights))
        for caller in callers:
            general, *special = caller.method.variants
            for variant in (general, *(x for x in special if _has_own_errors(x, general))):
                _verify_path(caller, variant)


def _changed(variant: Variant, weights: Weights) -> list[str]:
    """A buffer that is assigned to is state of the compiled model."""
    return [name for name in variant.export.conduct.changed if name not in weights.state]


def _has_own_errors(variant: Variant, general: Variant) -> bool:
    ours, theirs = (x.export.conduct.coverage.raised for x in (variant, general))
    return not ours.keys() <= theirs.keys()


def _verify_state(writer: _Caller, variant: Variant, reader: _Caller, names: list[str]) -> None:
    """What `writer` leaves in Python must be a cache or a log, unseen in `reader`'s results."""
    sizes = variant.sizes if reader is writer else reader.method.variants[0].sizes
    with writer.source.preserved(), reader.source.preserved():
        kept = writer.keeping_inputs(variant.sizes)
        settled = writer.source.snapshot()
        writer.eager(variant.sizes, turn=1)
        moving = [place for place, *values in settled.changes() if not has_same_value(*values)]
        for place in (*kept, *moving, *settled.opaque):
            if place.name not in writer.state_paths and (error := _read_of(place, reader, sizes)):
                raise failures.python_state([place.name], error)

    trials = [variant.sizes, *(x for x in trial_sizes(writer.method) if all(x.values()))]
    pairs = [(first, sizes) for first in trials]
    pairs += [(variant.sizes, then) for then in trials[1:] if reader is writer]
    for first, then in pairs:
        expected = reader.fresh(then, turn=1)
        with writer.source.preserved(), reader.source.preserved():
            if expected is None or writer.eager(first, turn=2) is None:
                continue
            actual = reader.eager(then, turn=1)
        # A model that fails on its second call has no other answer to give.
        if actual is not None and reader.mismatch(actual, expected, then, turn=1):
            raise failures.python_state(names, None)


def _read_of(place: Place, reader: _Caller, sizes: Sizes) -> BaseException | None:
    """What a call raises if it can only add to what is at `place`."""
    if place.assign is None or reader.fresh(sizes) is None:
        return None
    with reader.source.preserved(), internals.restored(reader.source.buffers()):
        place.assign(WriteOnly())
        try:
            reader.source.run(reader.source.inputs(sizes))
        except (Exception, WasRead) as error:
            return error
    return None


def _verify_path(caller: _Caller, variant: Variant) -> None:
    traced, eager = variant.export.conduct.coverage, Conduct()
    with caller.source.preserved(), caller.source.watched(eager):
        expected = caller.eager(variant.sizes)
    for error in _misled_by(traced, eager.coverage):
        raise failures.caught(error)
    forks = traced.forks(eager.coverage)
    trials = [] if variant.fixed else sizes_around(caller.method, _thresholds(list(forks)))
    for sizes in (variant.sizes, *trials):
        if sizes is not variant.sizes:
            expected = caller.fresh(sizes)
        actual = None if expected is None else caller.traced(variant.export, sizes)
        if actual is None or expected is None or not caller.mismatch(actual, expected, sizes):
            continue
        with _Zeroed():
            actual, expected = caller.traced(variant.export, sizes), caller.fresh(sizes)
        if actual and expected and (problem := caller.mismatch(actual, expected, sizes)):
            raise failures.unfaithful(list(forks.values()), sizes, problem)


def _misled_by(traced: Coverage, eager: Coverage) -> Iterator[BaseException]:
    """The errors that the model caught in the trace, and does not meet otherwise."""
    for step, (error, variables) in traced.raised.items():
        if step not in eager or step in eager.raised or isinstance(error, _ORDINARY_ERRORS):
            continue
        # A memoised function cannot hash a symbolic size, and is then called without its memo.
        is_memoised = any(hasattr(variables.get(name), "cache_info") for name in step[0].co_names)
        is_innermost = len(traceback.extract_tb(error.__traceback__)) <= 2
        if not (is_memoised and is_innermost and "unhashable" in str(error)):
            yield error


def _thresholds(codes: Sequence[CodeType]) -> list[int]:
    """The numbers in functions that took another path. That may show only at sizes near them."""
    own_first = sorted(codes, key=lambda code: not sites.is_own_code(code.co_filename))
    constants = (x for code in own_first for x in internals.leaves_of(code.co_consts))
    return [*dict.fromkeys(x for x in constants if type(x) is int and x > 4)][:_MOST_THRESHOLDS]


class _Taint(internals.Interceptor):
    """Follows which tensors are computed from the values of some others."""

    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__()
        self._tainted = {id(x): weakref.ref(x) for x in sources if torch.is_tensor(x)}

    def _has(self, value: object) -> bool:
        return id(value) in self._tainted and self._tainted[id(value)]() is value

    def reaches(self, value: object) -> bool:
        held = Snapshot()
        held.add("", value)
        return any(map(self._has, held.tensors))

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = target(*args, **kwargs)
        name = schemas.name_of(target)
        # Scratch space is written to in every call, and what it held before is not read.
        is_scratch = name == "copy_" or "out" in kwargs
        takes_only_shape = name.endswith("_like") or name.startswith("new_")
        operands = internals.leaves_of([args, kwargs])
        if not is_scratch and not takes_only_shape and any(map(self._has, operands)):
            tensors = filter(torch.is_tensor, internals.leaves_of(result))
            self._tainted |= {id(x): weakref.ref(x) for x in tensors}
        return result


class _Zeroed(internals.Interceptor):
    """Gives `torch.empty` and its kin values, so that two runs can agree."""

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = target(*args, **kwargs)
        return result.zero_() if "empty" in str(target) and torch.is_tensor(result) else result
