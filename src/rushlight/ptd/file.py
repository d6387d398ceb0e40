"""An open `.ptd` file, as a read-only mapping."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from numpy.typing import NDArray

from rushlight.errors import InputError
from rushlight.format.files import Source
from rushlight.format.flat_tensor.container import Container
from rushlight.format.flat_tensor.layout import Layout


class File(Mapping[str, NDArray[Any] | memoryview]):
    """Maps each key, in the file's order, to a read-only array, or a memoryview for a plain blob.

    Values are views of the file. They stay valid after it is closed, replaced or deleted.
    """

    def __init__(self, source: Source) -> None:
        self._open: Container | None = Container(source)
        self._name = self._open.name

    @property
    def _container(self) -> Container:
        if self._open is None:
            raise InputError(f"{self._name} is closed.")
        return self._open

    def __getitem__(self, key: str) -> NDArray[Any] | memoryview:
        return self._container.value(key)

    def __contains__(self, key: object) -> bool:
        return key in self._container.index

    def __iter__(self) -> Iterator[str]:
        return iter(self._container.index)

    def __len__(self) -> int:
        return len(self._container.index)

    def raw(self, key: str) -> memoryview:
        """An entry's bytes as they are stored, whatever its layout says."""
        return self._container.raw(key)

    def layout(self, key: str) -> Layout | None:
        """An entry's layout, or None for a plain blob."""
        return self._container.layout(key)

    def close(self) -> None:
        """Let go of the file. It is unmapped once no value that came from it is alive."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        status = "closed" if self._open is None else f"{len(self)} entries"
        return f"<ptd.File {self._name!r}, {status}>"


def open(source: Source) -> File:
    """Open a `.ptd` or `.rush` file from a path or a buffer, without copying its data.

    Raises FormatError for a file that is of another kind, truncated, damaged or too new.
    """
    return File(source)
