"""Maps files for reading, and replaces them whole when writing."""

import contextlib
import mmap
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from rushlight.errors import InputError

Path = str | os.PathLike[str]
Source = Path | bytes | bytearray | memoryview | mmap.mmap


def map_source(source: Source) -> tuple[memoryview, str]:
    """A read-only view of a file or a buffer, and what to call it in messages.

    A file stays mapped for as long as any view of it lives.
    """
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size == 0:
                return memoryview(file.read()), os.fspath(source)
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return memoryview(mapping), os.fspath(source)
    try:
        view = memoryview(source)
        return (view.cast("B") if view.nbytes else memoryview(b"")).toreadonly(), "the data"
    except TypeError:
        raise InputError(
            f"Expected a path or contiguous bytes, but got {type(source).__name__}."
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the name `path` once the block has ended without an error.

    Whoever has the old file open or mapped keeps it. A symbolic link is written through.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected a path to write to, but got {type(path).__name__}.")
    if os.path.exists(path) and not os.path.isfile(path):
        # A rename would put a file in the place of a device such as /dev/null.
        with open(path, "wb") as file:
            yield file
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".rushlight-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())
