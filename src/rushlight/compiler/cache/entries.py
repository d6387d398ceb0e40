"""What the cache holds: whole programs, and kernels, of which those that it lacks are built."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from rushlight.compiler.cache.keys import kernel_key
from rushlight.compiler.cache.store import Level, Store
from rushlight.compiler.codegen.objects import Built, decode_built, encode_built
from rushlight.compiler.codegen.targets import Target
from rushlight.compiler.codegen.workers import build_all
from rushlight.compiler.kernels.kernel import Kernel
from rushlight.format.executable import schema
from rushlight.format.executable.program import Executable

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


def provide_kernels(
    kernels: Collection[Kernel],
    targets: Sequence[Target],
    store: Store | None,
    advance: Callable[[int, int], None],
) -> tuple[dict[bytes, list[Built]], int]:
    """By digest, each kernel for each target; and how many kernels were built for any."""
    found: dict[tuple[Kernel, Target], Built] = {}
    missing = []
    for job in ((kernel, target) for kernel in kernels for target in targets):
        if entry := store and store.get(Level.KERNELS, kernel_key(*job)):
            found[job] = decode_built(entry)
        else:
            missing.append(job)
    for done, (job, built) in enumerate(build_all(missing), 1):
        found[job] = built
        if store:
            store.put(Level.KERNELS, kernel_key(*job), encode_built(built))
        advance(done, len(missing))
    provided = {kernel.digest: [found[kernel, target] for target in targets] for kernel in kernels}
    return provided, len({kernel for kernel, _ in missing})
