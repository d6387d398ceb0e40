"""Tells one state of the compiler's source from any other, edits between releases included."""

from pathlib import Path

from blake3 import blake3


def source_digest(package: Path) -> bytes:
    """Of the compiler and the file format, by relative path and content."""
    hasher = blake3()
    for folder in ("compiler", "format"):
        for path in sorted((package / folder).rglob("*.py")) or sorted(
            (package / folder).rglob("*.pyc")
        ):
            content = path.read_bytes()
            hasher.update(f"{path.relative_to(package).as_posix()} {len(content)}\n".encode())
            hasher.update(content)
    return hasher.digest(16)


# Taken at import, since a later edit does not change the code that this process runs.
SOURCE_DIGEST = source_digest(Path(__file__).parents[1])
