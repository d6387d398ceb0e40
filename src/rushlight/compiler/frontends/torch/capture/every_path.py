"""Traces a model on every path through it, as often as it takes to find out what to convert."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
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
    return Session(recorder.tracer, known_globals, _variables)


def _variables(functions: Mapping[CodeType, dict[str, Any]]) -> list[Variables]:
    """The global variables that functions name, and that may hold the model's values."""
    found: dict[int, tuple[dict[str, Any], dict[str, None]]] = {}
    for code, own in functions.items():
        named = (own.get(name) for name in code.co_names)
        modules = (vars(x) for x in named if type(x) is ModuleType)
        for held in (
            own,
            *(x for x in modules if sites.is_own_code(x.get("__file__") or "<frozen")),
        ):
            names = (name for name in code.co_names if _may_change(held.get(name, len)))
            found.setdefault(id(held), (held, {}))[1].update(dict.fromkeys(names))
    return [Variables(held, tuple(names)) for held, names in found.values() if names]


def _may_change(value: object) -> bool:
    if isinstance(value, FunctionType):
        return sites.is_own_code(value.__code__.co_filename)
    if isinstance(value, type):
        return sites.is_own_class(value)
    return not isinstance(value, ModuleType | BuiltinFunctionType)


def completed(export: Export, tracer: Tracer) -> Export:
    """With what the tracer has recorded in PyTorch's place."""
    known = tracer.translate.values.items()
    symbols = {theirs: ours for theirs, ours in known if theirs.is_Symbol and is_of_inputs(ours)}
    reasons = {place: failures.unfollowed(stuck) for place, stuck in tracer.plan.guarded.items()}
    plain = dict.fromkeys(tracer.fixings, failures.NEEDS_A_NUMBER)
    guards = [
        Guard(
            condition,
            site,
            required,
            sites.quotation(place),
            reasons.get(place, plain.get(place, "")),
        )
        for condition, site, required, place in dict.fromkeys(tracer.guards)
    ]
    problems = [*map(failures.told, tracer.problems)]
    return replace(
        export, symbols=symbols, guards=guards, events=tracer.graph.events, problems=problems
    )
