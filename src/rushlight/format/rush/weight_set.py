"""Checks a set of weights against its manifest, and against the program that is to use it."""

import zlib
from collections.abc import Sequence

from rushlight.errors import FormatError
from rushlight.format.executable.program import Executable
from rushlight.format.flat_tensor.container import Container
from rushlight.format.flat_tensor.layout import Layout
from rushlight.format.rush import records
from rushlight.format.rush.records import Manifest


def read_manifest(container: Container) -> Manifest:
    if records.MANIFEST_KEY not in container.index:
        raise FormatError(
            f"{container.name} has no manifest, so its weights were not packed for a Rushlight "
            "program. `rushlight weights pack` makes them from a checkpoint."
        )
    return Manifest.decode(container.raw(records.MANIFEST_KEY), container.name)


def check_fit(container: Container, manifest: Manifest, executable: Executable) -> None:
    """Raise FormatError, naming what differs, unless these weights are of the program's recipe."""
    wrong = f"{container.name} has the wrong weights"
    for weight in executable.weights:
        if weight.key not in container.index:
            raise FormatError(f"{wrong}: it lacks {weight.key!r}.")
        found, needed = container.layout(weight.key), Layout(weight.dtype, weight.shape)
        if found != needed:
            raise FormatError(
                f"{wrong}: {weight.key!r} is {found or 'a plain blob'}, but must be {needed}."
            )
        if fault := needed.fault(container.raw(weight.key).nbytes):
            raise FormatError(f"{container.name} is damaged: in {weight.key!r}, {fault}.")
    if manifest.recipe_digest != executable.recipe_digest:
        raise FormatError(
            f"{wrong}: they were made by recipe {manifest.recipe_digest[:16]}, "
            f"but the program's is {executable.recipe_digest[:16]}."
        )


def table_is_as_written(container: Container, manifest: Manifest) -> bool:
    return zlib.crc32(container.table) == manifest.table_checksum


def check_values(container: Container, manifest: Manifest, keys: Sequence[str]) -> None:
    """Compare each of `keys`, which are in the program's order, with its checksum."""
    damaged = f"{container.name} is damaged"
    if len(keys) != len(manifest.checksums):
        raise FormatError(
            f"{damaged}: its manifest lists {len(manifest.checksums)} weights, not {len(keys)}."
        )
    for key, checksum in zip(keys, manifest.checksums, strict=True):
        if zlib.crc32(container.raw(key)) != checksum:
            raise FormatError(f"{damaged}: the weight {key!r} does not match its checksum.")


def check_alone(container: Container) -> list[str]:
    """Verify a weight file without its program, and return the keys of its weights."""
    manifest = read_manifest(container)
    if not table_is_as_written(container, manifest):
        raise FormatError(
            f"{container.name} is damaged, or another tool rewrote it: its table does not match "
            "its checksum. Checking it together with its program tells which."
        )
    keys = [key for key in container.index if not key.startswith(records.RESERVED_PREFIX)]
    check_values(container, manifest, keys)
    return keys
