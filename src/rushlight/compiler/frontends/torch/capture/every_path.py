"""Traces a model on every path through it, as often as it takes to find out what to convert."""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import CodeType
from typing import Any

from rushlight.compiler.frontends.torch import sites
from rushlight.compiler.frontends.torch.capture import failures
from rushlight.compiler.frontends.torch.capture.guards import Guard, Recorder
from rushlight.compiler.frontends.torch.capture.source import Export, Source
from rushlight.compiler.frontends.torch.convert.flow.heap import Variables
from rushlight.compiler.frontends.torch.convert.flow.knowledge import Knowledge, is_of_inputs
from rushlight.compiler.frontends.torch.convert.flow.plan import Plan, Retry, Stuck
from rushlight.compiler.frontends.torch.convert.flow.tracer import Tracer
from rushlight.compiler.frontends.torch.convert.session import Session
from rushlight.compiler.frontends.torch.patches.table import quiet
from rushlight.compiler.frontends.torch.sympy_translation import Translator
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.symbolic import Expr
from rushlight.errors import CompileError

# Each round converts a function or changes the plan, so this is only reached by a fault.
_MOST_ROUNDS = 200


def planned(plan: Plan, export: Callable[[], Export], source: Source, sizes: Sizes) -> Export:
    for _ in range(_MOST_ROUNDS):
        try:
            with quiet(), plan.installed():
                return export()
        except Retry:
            continue
        except Stuck as stuck:
            if not plan.is_outdated:
                raise failures.stuck(stuck, source, sizes) from stuck.__cause__
    raise CompileError(f"The model still could not be traced after {_MOST_ROUNDS} attempts.")


def start(
    plan: Plan,
    recorder: Recorder,
    declaration: Declaration,
    inputs: Sequence[Any],
    sizes: Sizes,
    fixed: Collection[Expr],
    known_globals: Mapping[CodeType, dict[str, Any]],
) -> Session:
    """To be called within the trace, with the model's inputs."""
    translate = Translator()
    for value, port in zip(inputs, declaration.ports, strict=True):
        for axis, ours in port.dimensions():
            translate.learn(value if axis is None else value.shape[axis], ours)
    facts = declaration.facts(sizes, fixed)
    recorder.tracer = Tracer(plan, recorder, Knowledge(declaration, facts, sizes), translate)
    names: dict[int, tuple[dict[str, Any], dict[str, None]]] = {}
    for code, variables in known_globals.items():
        names.setdefault(id(variables), (variables, {}))[1].update(dict.fromkeys(code.co_names))
    return Session(recorder.tracer, [Variables(held, tuple(used)) for held, used in names.values()])


def symbols_of(tracer: Tracer) -> dict[Any, Any]:
    """PyTorch's symbols that the sizes of the inputs decide."""
    known = tracer.translate.values.items()
    return {theirs: ours for theirs, ours in known if theirs.is_Symbol and is_of_inputs(ours)}


def guards_of(tracer: Tracer) -> list[Guard]:
    guards = []
    for condition, site, required, place in dict.fromkeys(tracer.guards):
        why = (
            failures.unfollowed(tracer.plan.guarded[place]) if place in tracer.plan.guarded else ""
        )
        guards.append(Guard(condition, site, required, sites.quotation(place), why))
    return guards
