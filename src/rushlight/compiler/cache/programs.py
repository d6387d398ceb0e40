"""A whole program as an entry of the cache."""

import json
from typing import Any, NamedTuple

from rushlight.format import schema
from rushlight.format.program import Executable

_LENGTH_SIZE = 8


class Compiled(NamedTuple):
    executable: Executable
    origins: dict[str, Any]  # as `origins.record` gives them


def encode_compiled(compiled: Compiled) -> bytes:
    executable = schema.encode_executable(compiled.executable)
    origins = json.dumps(compiled.origins, separators=(",", ":")).encode()
    return len(executable).to_bytes(_LENGTH_SIZE, "little") + executable + origins


def decode_compiled(data: bytes) -> Compiled:
    end = _LENGTH_SIZE + int.from_bytes(data[:_LENGTH_SIZE], "little")
    return Compiled(schema.decode_executable(data[_LENGTH_SIZE:end]), json.loads(data[end:]))
