"""Compares a saved model with an exported program, for `rushlight check --against`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rushlight import Method as Request  # first, since it names a missing extra
from rushlight.cli.calls import find_method
from rushlight.cli.options import parse_dims
from rushlight.compiler.check import Trial
from rushlight.compiler.frontend.declaration import Sizes
from rushlight.compiler.frontend.oracle import Oracle, RejectedError, torch_operator
from rushlight.compiler.frontend.program_source import load_program
from rushlight.compiler.frontend.tracing import trace_request
from rushlight.compiler.graph.module import Function
from rushlight.compiler.narrowing_cost import NarrowingCost
from rushlight.errors import CompileError, InputError, ShapeError
from rushlight.format import bundle
from rushlight.format.program import Method
from rushlight.report.sizes import allowed_near
from rushlight.report.wording import format_type
from rushlight.runtime import load

_NAMES_VARIED = 8
_LARGEST_BOUND = 1024  # an upper bound up to this is tried itself


class _FileTrial(Trial):
    def failure(self, turn: int, problem: str) -> str:
        return f"in a second call, {problem}" if turn else problem


def compare_file(
    path: Path, weights_file: Path | None, method_name: str, against: Path, dims: Sequence[str]
) -> dict[str, Any]:
    """The outcome at each size, and the verdict. Raises if no size can be compared."""
    program = bundle.read(path, weights_file)
    method = find_method(program.executable, method_name, path)
    function, oracle = _reference(against, method)
    chosen = list(_spread(function, oracle, dims, against))
    cost = NarrowingCost.of(program.executable.weight_form, [function])
    operators = {name: torch_operator(name) for name in program.executable.host_operators}

    trials: list[dict[str, Any]] = []
    with load(path, weights_file=weights_file, operators=operators) as model:
        for sizes in chosen:
            trial: dict[str, Any] = {"sizes": {symbol.name: n for symbol, n in sizes.items()}}
            try:
                error = _FileTrial(model, function, oracle, sizes, not trials).run(cost)
                trial |= {"outcome": "measured" if cost else "same", "error": error}
            except RejectedError as reason:
                trial |= {"outcome": "skipped", "reason": str(reason)}
            except CompileError as difference:
                if isinstance(refusal := difference.__cause__, ShapeError):
                    trial |= {"outcome": "skipped", "reason": f"ShapeError: {refusal}"}
                else:
                    trial |= {"outcome": "differs", "reason": str(difference)}
            trials.append(trial)
    if all(trial["outcome"] == "skipped" for trial in trials):
        raise InputError(
            f"No size was found that both {path} and {against} accept. Give one with --dims.\n"
            f"  At the example: {trials[0]['reason']}"
        )

    agrees, narrowing = all(trial["outcome"] != "differs" for trial in trials), None
    try:
        narrowing = cost and cost.verdict()
    except CompileError as gross:
        agrees, narrowing = False, {"reason": str(gross)}
    verdict = {"against": str(against), "method": method_name, "agrees": agrees}
    return verdict | {"trials": trials, "narrowing": narrowing}


def _reference(path: Path, method: Method) -> tuple[Function, Oracle]:
    """The exported program, with the file's names and constraints on its sizes if they fit it."""
    exported, ours = load_program(path), method.signature["description"]
    shapes = {port["name"]: port.get("value", port["shape"]) for port in ours["inputs"]}
    try:
        module, (oracle,) = trace_request(
            Request(exported, shapes=shapes, where=ours["constraints"])
        )
    except (InputError, ShapeError):
        module, (oracle,) = trace_request(Request(exported))
    (function,) = module.functions

    theirs = function.signature["description"]
    by_name = set(function.input_names) == shapes.keys()
    inputs = [each["inputs"] for each in (ours, theirs)]
    ordered = [sorted(x, key=lambda port: port["name"]) if by_name else x for x in inputs]
    kinds = [[(port["dtype"], len(port["shape"])) for port in ports] for ports in ordered]
    if kinds[0] != kinds[1]:
        takes = [", ".join(f"{x['name']}: {format_type(x)}" for x in ports) for ports in inputs]
        raise InputError(
            f"{path} is another model: it takes ({takes[1]}), and {method.name} takes ({takes[0]})."
        )
    signature = function.signature | {"result": method.signature["result"]}
    if not by_name:
        signature["parameters"] = method.signature["parameters"]
    return replace(function, name=method.name, signature=signature), oracle


def _spread(function: Function, oracle: Oracle, dims: Sequence[str], path: Path) -> Iterator[Sizes]:
    """The sizes of a compile's own check, then larger ones, upper bounds, and those of `dims`."""
    trials = oracle.trials()
    yield from trials
    symbols = {symbol.name: symbol for symbol in trials[0]}
    example = {name: trials[0][symbol] for name, symbol in symbols.items()}
    constraints = function.signature["description"]["constraints"]
    varied = list(example)[:_NAMES_VARIED]

    def moved(name: str, aim: int) -> dict[str, int]:
        return allowed_near(constraints, example | {name: aim}, [name, *varied])

    more = [moved(name, 2 * example[name] + 3) for name in varied]
    more.append(allowed_near(constraints, example | {n: 2 * example[n] for n in varied}, varied))
    for name in varied:
        bound = moved(name, 2 * _LARGEST_BOUND)
        more += [bound] if bound[name] <= _LARGEST_BOUND else []
    more.append(example | parse_dims(dims, list(example), str(path)))
    for named in more:
        if (sizes := {symbols[name]: size for name, size in named.items()}) not in trials:
            trials.append(sizes)
            yield sizes
