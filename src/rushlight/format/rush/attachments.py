"""Named blobs that travel with a program, such as a tokenizer. Running a method reads none."""

import json
import zlib
from collections.abc import Iterator, Mapping

from rushlight.errors import FormatError
from rushlight.format.flat_tensor.container import Container
from rushlight.format.rush import records

INDEX_KEY = ".rushlight/attachments"
_PREFIX = INDEX_KEY + "/"
_MAGIC = b"RATT"


def encode(attachments: Mapping[str, bytes]) -> dict[str, bytes]:
    """The container's entries: an index of checksums, and then the blobs."""
    if not attachments:
        return {}
    blobs = dict(sorted(attachments.items()))
    index = json.dumps({name: zlib.crc32(blob) for name, blob in blobs.items()})
    entries = {_PREFIX + name: blob for name, blob in blobs.items()}
    return {INDEX_KEY: records.seal(_MAGIC, index.encode()), **entries}


class Attachments(Mapping[str, bytes]):
    """Those of one file. Each is checked against its checksum when it is read."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._checksums = self._read_index()
        stored = {key.removeprefix(_PREFIX) for key in container.index if key.startswith(_PREFIX)}
        if stored != self._checksums.keys():
            raise FormatError(f"{container.name} is damaged: its attachments are not those listed.")

    def _read_index(self) -> dict[str, int]:
        if INDEX_KEY not in self._container.index:
            return {}
        name, record = self._container.name, bytes(self._container.raw(INDEX_KEY))
        body = records.unseal(_MAGIC, record, name, "list of attachments")
        try:
            return dict(json.loads(body))
        except (TypeError, ValueError):
            raise FormatError(f"{name} is damaged: its list of attachments is malformed.") from None

    def sizes(self) -> dict[str, int]:
        return {name: len(self._container.raw(_PREFIX + name)) for name in self}

    def verify(self) -> None:
        for name in self:
            self._checked(name)

    def _checked(self, name: str) -> memoryview:
        checksum, blob = self._checksums[name], self._container.raw(_PREFIX + name)
        if zlib.crc32(blob) != checksum:
            raise FormatError(
                f"{self._container.name} is damaged: its {name} does not match its checksum."
            )
        return blob

    def __getitem__(self, name: str) -> bytes:
        return bytes(self._checked(name))

    def __contains__(self, name: object) -> bool:
        return name in self._checksums

    def __iter__(self) -> Iterator[str]:
        return iter(self._checksums)

    def __len__(self) -> int:
        return len(self._checksums)
