"""One entry point of a model, for compiling several into one file."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Method:
    """A module, or a bound method of one, with its own example inputs and shapes.

    The arguments mean what they do in `rushlight.compile`. Methods that hold the same parameter or
    buffer share it in the compiled model.
    """

    module: Any
    args: Any = ()
    kwargs: Mapping[str, Any] | None = None
    _: KW_ONLY
    shapes: Mapping[str, Any] | None = None
    where: Sequence[str] | str = ()
    dynamic_shapes: Any = None
