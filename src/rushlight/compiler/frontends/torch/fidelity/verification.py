"""Refuses a model whose trace does not say all that the model does.

A trace is one call, run on tensors with no values. It misses what that call leaves in Python for
the next one, and it misleads code that catches its errors or asks what kind of thing it was given.
"""

import itertools
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

import torch

from rushlight.compiler.check.trials import sizes_around
from rushlight.compiler.frontends.torch import internals, sites
from rushlight.compiler.frontends.torch.capture import failures
from rushlight.compiler.frontends.torch.capture.coverage import Coverage
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.capture.source import CallRecord
from rushlight.compiler.frontends.torch.convert.flow.raising import is_the_traces
from rushlight.compiler.frontends.torch.fidelity import carried_state
from rushlight.compiler.frontends.torch.fidelity.caller import EXTREME_TURNS, Caller
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.frontends.torch.specialise.cases import TracedMethod
from rushlight.compiler.frontends.torch.specialise.variants import Variant
from rushlight.compiler.frontends.torch.tensors import TensorTable

_MOST_THRESHOLDS = 8
# Lookups and imports fail on first use or by design, so an eager call that follows proves nothing.
_ORDINARY_ERRORS = (LookupError, AttributeError, ImportError, StopIteration, GeneratorExit)


def verify(methods: Sequence[TracedMethod], table: TensorTable, state: set[str]) -> None:
    callers = [Caller(m, m.source, table, state) for m in methods if type(m.source) is ModuleSource]
    with quiet():
        for writer in callers:
            changes = [variant for variant in writer.method.variants if _changed(variant, state)]
            for variant, reader in itertools.product(changes[:2], callers):
                carried_state.verify(writer, variant, reader, _changed(variant, state))
        for caller in callers:
            carried_state.verify_timeless(caller)
            general, *special = caller.method.variants
            for variant in (general, *(x for x in special if _has_own_errors(x, general))):
                _verify_path(caller, variant)
            _verify_identity(caller)


def _changed(variant: Variant, state: set[str]) -> list[str]:
    """A buffer that is assigned to is state of the compiled model."""
    return [name for name in variant.export.record.changed if name not in state]


def _has_own_errors(variant: Variant, general: Variant) -> bool:
    ours, theirs = (x.export.record.coverage.raised for x in (variant, general))
    return not ours.keys() <= theirs.keys()


def _verify_path(caller: Caller, variant: Variant) -> None:
    traced, eager = variant.export.record.coverage, CallRecord()
    is_converted = variant.export.events is not None
    with caller.source.preserved(), caller.source.watched(eager):
        expected = caller.eager(variant.sizes)
    for error in _misled_by(traced, eager.coverage):
        # A trace of every path meets the errors that the model raises on the others.
        if not is_converted or (isinstance(error, Exception) and is_the_traces(error, False)):
            raise failures.caught(error)
    forks = traced.forks(eager.coverage)
    # A library that asks whether it is traced is tested in both states by its own authors.
    own = [code for code in forks if sites.is_own_code(code.co_filename)]
    # Nor does it say anything that the generated methods of its dataclasses took other paths.
    own = [x for x in own if not (x.co_filename == "<string>" and x.co_name.startswith("__"))]
    around = (
        [] if variant.fixed else sizes_around(caller.method.size_space, _thresholds(caller, own))
    )
    trials = [(variant.sizes, 0), *((sizes, 0) for sizes in (*around, *variant.side_sizes))]
    trials += ((variant.sizes, turn) for turn in EXTREME_TURNS if own or is_converted)
    for at, (sizes, turn) in enumerate(trials):
        expected = caller.fresh(sizes, turn) if at else expected
        actual = expected and caller.traced(variant.export, sizes, turn)
        if not actual or not expected or not caller.mismatch(actual, expected, sizes, turn):
            continue
        with _Zeroed():
            actual, expected = caller.traced(variant.export, sizes, turn), caller.fresh(sizes, turn)
        if actual and expected and (problem := caller.mismatch(actual, expected, sizes, turn)):
            raise failures.unfaithful(list(forks.values()), sizes, problem)


def _verify_identity(caller: Caller) -> None:
    """A compiled model cannot tell that two of its inputs are one tensor."""
    general, ports = caller.method.variants[0], caller.source.declaration.ports
    inputs, alike = caller.inputs(general.sizes, turn=1), defaultdict(list)
    for at, x in enumerate(inputs):
        if torch.is_tensor(x) and x.is_floating_point():
            alike[x.shape, x.dtype].append(at)
    first = {at: group[0] for group in alike.values() for at in group[1:]}
    if not first or general.imported.graph.updates:
        return

    def call(copy: bool) -> Any:
        given = [inputs[first.get(at, at)] for at in range(len(inputs))]
        given = [x.clone() if copy and at in first else x for at, x in enumerate(given)]
        with caller.source.preserved():
            return caller.call(caller.source.run, given, None)

    shared, apart = call(False), call(True)
    if shared and apart and caller.mismatch(shared, apart, general.sizes, turn=1):
        names = [ports[at].name for at in sorted({*first, *first.values()})]
        raise failures.identity(names)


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


def _thresholds(caller: Caller, codes: Sequence[CodeType]) -> list[int]:
    """The numbers in functions that took another path, which may show only at sizes near them."""
    names = {name for code in codes for name in code.co_names}
    held = caller.source.snapshot().values() if codes else ()
    numbers = [x for code in codes for x in internals.leaves_of(code.co_consts)]
    numbers += (x for place, x in held if place.name.rpartition(".")[2] in names)
    return [*dict.fromkeys(x for x in numbers if type(x) is int and x > 4)][:_MOST_THRESHOLDS]


class _Zeroed(internals.Interceptor):
    """Gives `torch.empty` and its kin values, so that two runs can agree."""

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = target(*args, **kwargs)
        return result.zero_() if "empty" in str(target) and torch.is_tensor(result) else result
