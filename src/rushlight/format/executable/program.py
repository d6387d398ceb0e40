"""The program as the compiler hands it over and as `inspect` reads it back.

Element types are named as NumPy names them, plus "bfloat16". All tensors are dense and row-major.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from rushlight.format.executable.opcodes import Instruction
from rushlight.format.executable.signature import Signature
from rushlight.format.executable.weight_form import WeightForm, narrowest_form
from rushlight.format.flat_tensor.layout import SCALAR_TYPES

FORMAT_VERSION = 1
VARIADIC = -1


class OperatorKind(IntEnum):
    """How an operator runs, and so what its instruction finds in the method's `arguments`."""

    # Registers: tiles, grain, `buffers` buffers, `sizes` scalars. The grain is the fewest tiles
    # that are worth handing to a thread, so `tiles <= grain` runs on the caller's thread alone.
    KERNEL = 0
    # Registers: the result's buffer, its number of rows, then a buffer and its bytes a row for
    # each input. Row i of the result is row i of every input, end to end.
    CONCATENATE = 1
    # Supplied by the host at load. The instruction names a `HostCall` instead.
    HOST = 2


@dataclass(frozen=True)
class Operator:
    name: str
    kind: OperatorKind
    inputs: int  # the number of tensors that it reads, or VARIADIC
    buffers: int = 0
    sizes: int = 0


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    rank: int
    mutated: bool = False


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    dimensions: tuple[int, ...]  # scalar registers, read by the OUTPUT instruction


class Failure(IntEnum):
    SHAPE = 0  # raises ShapeError
    RUN = 1  # raises RunError


class ArgumentKind(IntEnum):
    NONE = 0
    BOOLEAN = 1
    INTEGER = 2
    FLOAT = 3
    STRING = 4
    TENSOR = 5
    LIST = 6


@dataclass(frozen=True)
class Message:
    """The text of a failed CHECK: `parts`, with a register's value between each two."""

    failure: Failure
    parts: tuple[str, ...]
    registers: tuple[int, ...]
    kinds: tuple[int, ...] = ()  # the `ArgumentKind` of each register; none if all are integers

    def text(self, values: Iterable[object]) -> str:
        """`values` has what to show for each of `registers`."""
        pairs = zip(self.parts, [*values, ""], strict=False)
        return "".join(f"{part}{value}" for part, value in pairs)


@dataclass(frozen=True)
class HostArgument:
    """One argument of a host operator. The items of a list follow it, and are not lists."""

    kind: ArgumentKind
    register: int = 0  # a number's scalar register, a tensor's buffer, or a list's length
    text: str = ""  # a string's value, or a tensor's element type
    dimensions: tuple[int, ...] = ()  # a tensor's scalar registers
    mutated: bool = False


@dataclass(frozen=True)
class HostResult:
    """A tensor that the host returns. The runtime checks its type and rank, the bytecode its shape.

    The runtime reserves the arena for it, and writes its address and shape to the registers.
    """

    dtype: str
    arena: int
    buffer: int
    dimensions: tuple[int, ...]


@dataclass(frozen=True)
class HostCall:
    arguments: tuple[HostArgument, ...]
    results: tuple[HostResult, ...]


@dataclass(frozen=True)
class Method:
    """One entry point.

    The first scalar registers hold `constants`, and the first buffer registers hold the program's
    weights, in order. `scalars` and `buffers` count all registers, those included.
    """

    name: str
    signature: Signature
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    constants: tuple[int, ...]
    scalars: int
    buffers: int
    arenas: int
    instructions: tuple[Instruction, ...]
    arguments: tuple[int, ...]
    messages: tuple[Message, ...]
    host_calls: tuple[HostCall, ...] = ()


@dataclass(frozen=True)
class Weight:
    key: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * SCALAR_TYPES[self.dtype].size


@dataclass(frozen=True)
class State:
    """A tensor that lives from call to call. It starts as a copy of a weight, and has its type.

    One that grows does so along axis 0, where its weight has size 0. GROW keeps the rows that it
    has, and the new length holds only once the call returns.

    A resizable one has any shape, or is None. Its `axis`, where it has that many, comes first in
    memory. Its weight is in the usual order, and is not used if it `starts_none`.
    """

    name: str
    weight: int
    grows: bool = False
    resizable: bool = False
    axis: int = 0
    starts_none: bool = False


@dataclass(frozen=True)
class Image:
    """The machine code of all kernels for one target. It is placed at the start of a page."""

    target: str
    features: tuple[str, ...]  # from abi.CPU_FEATURES
    entries: tuple[int, ...]  # an offset for each entry of the operator table; 0 if not a kernel
    code: bytes


@dataclass(frozen=True)
class Executable:
    """All of a compiled model that does not depend on the values of its weights."""

    methods: tuple[Method, ...]
    operators: tuple[Operator, ...]
    weights: tuple[Weight, ...]
    states: tuple[State, ...]
    images: tuple[Image, ...]  # best first: the loader takes the first that the CPU can run
    recipe: bytes  # JSON, which the runtime never reads
    recipe_digest: str  # hexadecimal; every set of weights carries that of the recipe that made it

    @property
    def weight_form(self) -> WeightForm | None:
        """The narrowest that any weight was given."""
        return narrowest_form(weight.key for weight in self.weights)

    @property
    def host_operators(self) -> list[str]:
        """The names of the custom operators that it must be loaded with."""
        return [each.name for each in self.operators if each.kind is OperatorKind.HOST]


class Placement(NamedTuple):
    """Where one value lies, and when. `Debug.details["memory"]` has a list for each method."""

    arena: int
    arena_bytes: int  # a scalar register
    offset: int  # a scalar register
    start: int  # the instruction that writes it
    end: int  # the first instruction that no longer needs that memory


@dataclass(frozen=True)
class Debug:
    """Where instructions came from. It is stored apart, since equal programs differ in it."""

    sites: tuple[str, ...]  # as in "slice in modeling_bert.py:92 (embeddings)"; the first is ""
    instruction_sites: tuple[tuple[int, ...], ...]  # for each method and instruction
    details: dict[str, Any]  # JSON for `inspect` and `profile`, which the runtime never reads
