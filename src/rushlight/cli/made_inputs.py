"""Makes up inputs of the sizes that `--dims` gives, for timing a model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.cli.calls import arguments_of
from rushlight.cli.options import parse_dims
from rushlight.cli.run_inputs import read_inputs
from rushlight.errors import InputError, RunError, ShapeError
from rushlight.format.program import Method
from rushlight.report.sizes import evaluate, names_in, typical_sizes
from rushlight.runtime import Model
from rushlight.runtime.arrays import visible_type


class Call(NamedTuple):
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: list[dict[str, Any]]  # the name, dtype and shape of each


class InputMaker:
    """The inputs that `--input` gives, and made-up ones for the rest."""

    def __init__(self, method: Method, dims: Sequence[str], options: Sequence[str]) -> None:
        self._method = method
        self._given = read_inputs(method.inputs, options)
        description = method.signature["description"]
        ports = description["inputs"]
        self._ports = [port for port in ports if port["name"] not in self._given]
        sizes = parse_dims(dims, names_in(ports), method.name)
        for port in ports:
            if (array := self._given.get(port["name"])) is not None:
                found = [*zip(port["shape"], array.shape, strict=False)]
                if "value" in port and array.size == 1 and array.dtype.kind in "iu":
                    found.append((port["value"], int(array.item())))
                sizes = _solved(found) | sizes
        self.sizes = typical_sizes(description, sizes)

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
        if (value := evaluate(size, self.sizes)) is None:
            raise InputError(f"The size {size} cannot be worked out. Use --input.")
        return value


def _solved(dimensions: Sequence[tuple[int | str, int]]) -> dict[str, int]:
    """The value of each name that stands alone in a dimension, or as in `2*k + 1`."""
    sizes: dict[str, int] = {}
    for size, actual in dimensions:
        match names_in([{"shape": [size]}]):
            case [name]:
                offset, at_one = (evaluate(size, {name: n}) or 0 for n in (0, 1))
                guess = (actual - offset) // (at_one - offset or 1)
                sizes |= {name: guess} if evaluate(size, {name: guess}) == actual else {}
    return sizes


def _takes_fill(port: dict[str, Any]) -> bool:
    is_free = port.get("value", "?") == "?" and "mask" not in port["name"].lower()
    return is_free and "int" in port["dtype"]
