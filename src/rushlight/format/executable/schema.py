"""The FlatBuffer tables of the program and of its debug information, with fields in slot order."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rushlight.errors import FormatError
from rushlight.format.executable import program
from rushlight.format.executable.abi import CPU_FEATURES, KERNEL_ABI_VERSION
from rushlight.format.executable.opcodes import Instruction, Opcode
from rushlight.format.executable.program import ArgumentKind, Debug, Executable, HostArgument, Image
from rushlight.format.executable.signature import Signature
from rushlight.format.flat_tensor.layout import SCALAR_TYPES, scalar_type_name, scalar_type_number
from rushlight.format.flatbuffer.tables import (
    BYTES,
    I32,
    I64,
    STRING,
    U8,
    U32,
    U64,
    Converted,
    Table,
    Vector,
)
from rushlight.format.rush import records


class _Image(NamedTuple):
    target: str
    features: tuple[str, ...]
    entries: tuple[int, ...]
    checksum: int


class _Program(NamedTuple):
    kernel_abi_version: int
    methods: tuple[program.Method, ...]
    operators: tuple[program.Operator, ...]
    weights: tuple[program.Weight, ...]
    states: tuple[program.State, ...]
    images: tuple[_Image, ...]
    recipe_digest: str


class _HostArgument(NamedTuple):
    kind: ArgumentKind
    register: int
    text: str
    dimensions: tuple[int, ...]
    mutated: bool
    dtype: int


class _MethodSites(NamedTuple):
    sites: tuple[int, ...]


class _Whole(NamedTuple):
    program: bytes
    code: Sequence[bytes]
    recipe: bytes


def _number_host_argument(argument: HostArgument) -> _HostArgument:
    dtype = scalar_type_number(argument.text) if argument.kind == ArgumentKind.TENSOR else 0
    return _HostArgument(**vars(argument), dtype=dtype)


def _load_dtype(number: int) -> str:
    if (name := scalar_type_name(number)) not in SCALAR_TYPES:
        raise ValueError(f"{number} is not a scalar type")
    return name


def _load_instructions(words: tuple[int, ...]) -> tuple[Instruction, ...]:
    if len(words) % 4:
        raise ValueError("its last instruction is cut short")
    return tuple(
        Instruction(Opcode(words[at]), *words[at + 1 : at + 4]) for at in range(0, len(words), 4)
    )


def _load_features(mask: int) -> tuple[str, ...]:
    names = (*CPU_FEATURES, *(f"feature-{bit}" for bit in range(len(CPU_FEATURES), 64)))
    return tuple(name for bit, name in enumerate(names) if mask >> bit & 1)


_BOOLEAN = Converted(U8, int, bool)
_DTYPE = Converted(U8, scalar_type_number, _load_dtype)
_JSON = Converted(STRING, lambda value: json.dumps(value, separators=(",", ":")), json.loads)
_FEATURES = Converted(
    U64, lambda names: sum({1 << CPU_FEATURES.index(name) for name in names}), _load_features
)
_INSTRUCTIONS = Converted(
    Vector(U32), lambda code: [word for step in code for word in step], _load_instructions
)

_INPUT = Table(program.Input, name=STRING, dtype=_DTYPE, rank=U32, mutated=_BOOLEAN)
_OUTPUT = Table(program.Output, name=STRING, dtype=_DTYPE, dimensions=Vector(U32))
_MESSAGE = Table(
    program.Message,
    failure=Converted(U8, int, program.Failure),
    parts=Vector(STRING),
    registers=Vector(U32),
    kinds=Vector(U32),
)
_HOST_ARGUMENT = Converted(
    Table(
        _HostArgument,
        kind=Converted(U8, int, ArgumentKind),
        register=U32,
        text=STRING,
        dimensions=Vector(U32),
        mutated=_BOOLEAN,
        dtype=U8,
    ),
    _number_host_argument,
    lambda stored: HostArgument(*stored[:-1]),
)
_HOST_RESULT = Table(
    program.HostResult, dtype=_DTYPE, arena=U32, buffer=U32, dimensions=Vector(U32)
)
_HOST_CALL = Table(program.HostCall, arguments=Vector(_HOST_ARGUMENT), results=Vector(_HOST_RESULT))
_METHOD = Table(
    program.Method,
    name=STRING,
    signature=Converted(_JSON, lambda x: x.to_json(), Signature.from_json),
    inputs=Vector(_INPUT),
    outputs=Vector(_OUTPUT),
    constants=Vector(I64),
    scalars=U32,
    buffers=U32,
    arenas=U32,
    instructions=_INSTRUCTIONS,
    arguments=Vector(U32),
    messages=Vector(_MESSAGE),
    host_calls=Vector(_HOST_CALL),
)
_OPERATOR = Table(
    program.Operator,
    name=STRING,
    kind=Converted(U8, int, program.OperatorKind),
    inputs=I32,
    buffers=U32,
    sizes=U32,
)
_STATE = Table(
    program.State,
    name=STRING,
    weight=U32,
    grows=_BOOLEAN,
    resizable=_BOOLEAN,
    axis=U32,
    starts_none=_BOOLEAN,
)
_IMAGE = Table(_Image, target=STRING, features=_FEATURES, entries=Vector(U32), checksum=U32)
_PROGRAM = Table(
    _Program,
    kernel_abi_version=U32,
    methods=Vector(_METHOD),
    operators=Vector(_OPERATOR),
    weights=Vector(Table(program.Weight, key=STRING, dtype=_DTYPE, shape=Vector(I32))),
    states=Vector(_STATE),
    images=Vector(_IMAGE),
    recipe_digest=STRING,
)
# Read before the rest, which a newer kernel interface may spell in ways that are unknown here.
_PROGRAM_VERSION = Table(lambda version: version, version=U32)

_METHOD_SITES = Converted(Table(_MethodSites, sites=Vector(U32)), _MethodSites, lambda m: m.sites)
_DEBUG = Table(Debug, sites=Vector(STRING), instruction_sites=Vector(_METHOD_SITES), details=_JSON)
_WHOLE = Table(_Whole, program=BYTES, code=Vector(BYTES), recipe=BYTES)


def encode_program(executable: Executable) -> bytes:
    """All of `executable` but its code and its recipe."""
    images = tuple(
        _Image(image.target, image.features, image.entries, zlib.crc32(image.code))
        for image in executable.images
    )
    tables = (executable.methods, executable.operators, executable.weights, executable.states)
    stored = _Program(KERNEL_ABI_VERSION, *tables, images, executable.recipe_digest)
    return _PROGRAM.encode(stored, b"RLPG")


def decode_program(data: bytes, code_of: Callable[[str], bytes], subject: str) -> Executable:
    """The executable with an empty recipe. `code_of` fetches a target's code, which is checked."""
    version = _PROGRAM_VERSION.decode(data, b"RLPG", subject)
    if version > KERNEL_ABI_VERSION:
        raise FormatError(
            f"{subject} is too new: its kernels have interface {version}, and this Rushlight has "
            f"{KERNEL_ABI_VERSION}. Upgrade Rushlight, or compile the model again."
        )
    stored: _Program = _PROGRAM.decode(data, b"RLPG", subject)
    images = []
    for target, features, entries, checksum in stored.images:
        code = code_of(target)
        if zlib.crc32(code) != checksum:
            raise FormatError(
                f"{subject} is damaged: its code for {target} does not match its checksum."
            )
        images.append(Image(target, features, entries, code))
    tables = (stored.methods, stored.operators, stored.weights, stored.states)
    return Executable(*tables, tuple(images), b"", stored.recipe_digest)


def encode_debug(debug: Debug) -> bytes:
    return _DEBUG.encode(debug, b"RLDB")


def decode_debug(data: bytes, subject: str = "the debug information") -> Debug:
    debug: Debug = _DEBUG.decode(data, b"RLDB", subject)
    return debug


def encode_executable(executable: Executable) -> bytes:
    """The whole of `executable`, code and recipe included, under a checksum and a version."""
    code = [image.code for image in executable.images]
    whole = _Whole(encode_program(executable), code, executable.recipe)
    return records.seal(b"REXE", _WHOLE.encode(whole, b"RLEX"))


def decode_executable(data: bytes) -> Executable:
    """Undo `encode_executable`, or raise FormatError. CPU features come back in their bit order."""
    subject = "the executable"
    body = records.unseal(b"REXE", data, subject, "content")
    whole: Any = _WHOLE.decode(body, b"RLEX", subject)
    code = iter(whole.code)
    executable = decode_program(whole.program, lambda _: next(code, b""), subject)
    return replace(executable, recipe=whole.recipe)
