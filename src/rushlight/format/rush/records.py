"""The header and the manifest: the fixed records that hold a file's version and checksums."""

import struct
import zlib
from typing import NamedTuple

from rushlight.errors import FormatError
from rushlight.format.executable.program import FORMAT_VERSION

RESERVED_PREFIX = ".rushlight/"
HEADER_KEY = ".rushlight/header"
PROGRAM_KEY = ".rushlight/program"
DEBUG_KEY = ".rushlight/debug"
CODE_PREFIX = ".rushlight/code/"
RECIPE_KEY = ".rushlight/recipe"
MANIFEST_KEY = ".rushlight/manifest"

_HEADER = struct.Struct("<I32s3I")
_MANIFEST = struct.Struct("<I32sI")


def seal(magic: bytes, body: bytes) -> bytes:
    """Put a magic number, a checksum and the format version before `body`."""
    covered = struct.pack("<I", FORMAT_VERSION) + body
    return magic + struct.pack("<I", zlib.crc32(covered)) + covered


def unseal(magic: bytes, record: bytes, subject: str, part: str, least_size: int = 0) -> bytes:
    """The body of a sealed record.

    The checksum is tested first, so that damage is never mistaken for a newer version.
    """
    if len(record) < 12 or record[:8] != magic + struct.pack("<I", zlib.crc32(record[8:])):
        raise FormatError(f"{subject} is damaged: its {part} does not match its checksum.")
    (version,) = struct.unpack_from("<I", record, 8)
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{subject} is too new: it has format {version}, and this Rushlight reads "
            f"format {FORMAT_VERSION}. Upgrade Rushlight, or compile the model again."
        )
    if version < 1 or len(record) < 12 + least_size:
        raise FormatError(f"{subject} is damaged: its {part} is malformed.")
    return record[12:]


class Header(NamedTuple):
    table_checksum: int
    content_id: bytes
    program_checksum: int
    debug_checksum: int
    recipe_checksum: int
    weights_file: str  # relative to the program's folder; empty if the weights are in the program

    def encode(self) -> bytes:
        name = self.weights_file.encode(errors="surrogateescape")
        return seal(b"RUSH", _HEADER.pack(*self[:-1]) + name)

    @staticmethod
    def decode(record: memoryview, subject: str) -> "Header":
        body = unseal(b"RUSH", bytes(record), subject, "header", _HEADER.size)
        name = body[_HEADER.size :].decode(errors="surrogateescape")
        return Header._make((*_HEADER.unpack_from(body), name))


class Manifest(NamedTuple):
    table_checksum: int
    content_id: bytes
    checksums: tuple[int, ...]  # of each weight, in the program's order
    recipe_digest: str

    def encode(self) -> bytes:
        count = len(self.checksums)
        fixed = _MANIFEST.pack(self.table_checksum, self.content_id, count)
        checksums = struct.pack(f"<{count}I", *self.checksums)
        return seal(b"RWTS", fixed + checksums + self.recipe_digest.encode())

    @staticmethod
    def decode(record: memoryview, subject: str) -> "Manifest":
        body = unseal(b"RWTS", bytes(record), subject, "manifest", _MANIFEST.size)
        table_checksum, content_id, count = _MANIFEST.unpack_from(body)
        end = _MANIFEST.size + 4 * count
        if end > len(body):
            raise FormatError(f"{subject} is damaged: its manifest is malformed.")
        checksums = struct.unpack_from(f"<{count}I", body, _MANIFEST.size)
        return Manifest(table_checksum, content_id, checksums, body[end:].decode(errors="replace"))
