"""Makes up inputs of the sizes that `--dims` gives, for timing a model."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.cli.calls import arguments_of
from rushlight.cli.run_inputs import read_inputs
from rushlight.errors import InputError, RunError, ShapeError
from rushlight.format.program import Method
from rushlight.runtime import Model
from rushlight.runtime.arrays import visible_type

_OPERATIONS: dict[type | str, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": min,
    "max": max,
}


class Call(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: list[dict[str, Any]]  # the name, dtype and shape of each


class InputMaker:
    """The inputs that `--input` gives, and made-up ones for the rest."""

    def __init__(self, method: Method, dims: Sequence[str], options: Sequence[str]) -> None:
        self._method = method
        self._given = read_inputs(method.inputs, options)
        ports = method.signature["description"]["inputs"]
        self._ports = [port for port in ports if port["name"] not in self._given]
        self._sizes = _parse_dims(dims)
        known = _names(ports)
        if unknown := [name for name in self._sizes if name not in known]:
            has = f"It has {', '.join(known)}." if known else "All its sizes are fixed."
            raise InputError(f"{method.name} has no dimension {unknown[0]}. {has}")
        for port in ports:
            if (array := self._given.get(port["name"])) is not None:
                self._sizes = dict(zip(port["shape"], array.shape, strict=False)) | self._sizes
        if missing := [name for name in _names(self._ports) if name not in self._sizes]:
            example = ",".join(f"{name}=N" for name in missing)
            raise InputError(f"No size for {', '.join(missing)}. Add --dims {example}.")

    def first_valid(self, model: Model, attempt: Callable[[Call], object]) -> Call:
        """A call that `attempt` makes without an error.

        Integers are ones, which suit token ids, lengths and divisors, or else zeros, which index a
        table of one row. Masks are ones, and floats are uniform between 0 and 1.
        """
        integers = [port["name"] for port in self._ports if _takes_fill(port)]
        try:
            attempt(call := self._call(1))
            return call
        except (RunError, ShapeError) as error:
            if not integers:
                raise
            model.reset()
            try:
                attempt(call := self._call(0))
                return call
            except (RunError, ShapeError):
                if isinstance(error, ShapeError) and "from the data" not in str(error):
                    raise error from None
                raise InputError(
                    f"The model refuses the values that were made up for {', '.join(integers)}. "
                    f"Give real ones, as in --input {integers[0]}=FILE.npy.\n  {error}"
                ) from None

    def _call(self, fill: int) -> Call:
        random = np.random.default_rng(0)
        arrays = self._given | {p["name"]: self._make(p, fill, random) for p in self._ports}
        inputs = self._method.inputs
        described = [
            {"name": each.name, "dtype": each.dtype, "shape": list(arrays[each.name].shape)}
            for each in inputs
        ]
        return Call(*arguments_of(self._method, [arrays[each.name] for each in inputs]), described)

    def _make(self, port: dict[str, Any], fill: int, random: np.random.Generator) -> NDArray[Any]:
        dtype = visible_type(port["dtype"])
        if port.get("value", "?") != "?":
            return np.array(self._size(port["value"]), dtype)
        shape = [self._size(size) for size in port["shape"]]
        if min(shape, default=0) < 0:
            raise InputError(f"With these --dims, {port['name']} would have the shape {shape}.")
        if dtype.kind == "f" and "mask" not in port["name"].lower():
            return np.asarray(random.random(shape, np.float32), dtype)
        return np.full(shape, fill if _takes_fill(port) else 1, dtype)

    def _size(self, size: int | str) -> int:
        try:
            return _evaluate(ast.parse(str(size), mode="eval").body, self._sizes)
        except (SyntaxError, KeyError, ZeroDivisionError):
            raise InputError(f"The size {size} cannot be worked out. Use --input.") from None


def _takes_fill(port: dict[str, Any]) -> bool:
    is_free = port.get("value", "?") == "?" and "mask" not in port["name"].lower()
    return is_free and "int" in port["dtype"]


def _parse_dims(options: Sequence[str]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for item in (item for option in options for item in option.split(",") if item.strip()):
        name, _, size = (part.strip() for part in item.partition("="))
        if not (name and size.isdecimal()):
            raise InputError(f"--dims has {item!r}, but needs NAME=SIZE, as in batch=1,seq=128.")
        if sizes.setdefault(name, int(size)) != int(size):
            raise InputError(f"--dims gives {name} twice: {sizes[name]} and {size}.")
    return sizes


def _names(ports: Sequence[dict[str, Any]]) -> list[str]:
    names = []
    for size in (size for port in ports for size in (*port["shape"], port.get("value"))):
        try:
            nodes = list(ast.walk(ast.parse(size, mode="eval"))) if isinstance(size, str) else []
        except SyntaxError:
            continue
        functions = [node.func for node in nodes if isinstance(node, ast.Call)]
        names += [n.id for n in nodes if isinstance(n, ast.Name) and n not in functions]
    return list(dict.fromkeys(names))


def _evaluate(node: ast.expr, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(name):
            return sizes[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand, sizes)
        case ast.BinOp(left, op, right):
            return _OPERATIONS[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.Call(ast.Name(name), [_, _] as arguments):
            return _OPERATIONS[name](*(_evaluate(argument, sizes) for argument in arguments))
    raise SyntaxError
