"""Collects named tensors and blobs, and writes them to `.ptd` files."""

import math
import numbers
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

from rushlight.errors import InputError
from rushlight.format.files import Path, Source, replacing
from rushlight.format.flat_tensor.container_writer import (
    DEFAULT_ALIGNMENT,
    Entry,
    Segment,
    Stream,
    append_segment,
    chunks,
    encode_table,
)
from rushlight.format.flat_tensor.layout import Layout
from rushlight.ptd.file import File
from rushlight.ptd.payload import Payload, make_payload

# Padding is written out, so an alignment beyond the largest page is a mistake that fills the disk.
_MAX_ALIGNMENT = 1 << 30


class _Item(NamedTuple):
    payload: Payload
    alignment: int
    tag: str | None


class Store:
    """Entries for one or more files, in the order in which they were added.

    A store refers to the caller's data and does not copy it: leave it unchanged until the save.
    """

    def __init__(self) -> None:
        self._items: dict[str, _Item] = {}

    @classmethod
    def from_file(cls, path: Source, tag: str | None = None) -> Self:
        """A store of all the entries of a file, each given `tag`."""
        store = cls()
        with File(path) as file:
            for key in file:
                store.add(key, file.raw(key), layout=file.layout(key), tag=tag)
        return store

    def add(
        self,
        key: str,
        data: object,
        alignment: int = 1,
        layout: Layout | None = None,
        tag: str | None = None,
    ) -> None:
        """Add a NumPy array, a torch tensor or bytes, for the file that `tag` names.

        A tensor brings its own layout, and bytes without one are a plain blob. A tensor that has
        the sizes of a given `layout` is stored in that layout's order, and any other row-major.
        A key may be added again only with the same bytes, layout and tag.
        """
        _check_key(key)
        try:
            if not isinstance(layout, Layout | None):
                raise InputError(f"layout is {layout!r}, but must be a ptd.Layout.")
            item = _Item(make_payload(data, layout), _checked_alignment(alignment), tag)
        except InputError as error:
            raise InputError(f"Cannot store {key!r}. {error}") from None
        self._items[key] = self._combined(key, item)

    def merge(self, other: "Store") -> None:
        """Add all the entries of `other`. If one of them conflicts, none is added."""
        if not isinstance(other, Store):
            raise InputError(f"Expected a ptd.Store to merge, but got {type(other).__name__}.")
        self._items |= {key: self._combined(key, item) for key, item in other._items.items()}

    def save(self, path: Path, tag: str | None = None, alignment: int = DEFAULT_ALIGNMENT) -> None:
        """Write the entries that have `tag`. Equal bytes are stored once."""
        self._write(path, tag, alignment, lambda done, total: None)

    def _write(
        self, path: Path, tag: str | None, alignment: int, progress: Callable[[int, int], None]
    ) -> None:
        """`progress` is called after each segment, with the segments written and their total."""
        alignment = _checked_alignment(alignment)
        items = {key: item for key, item in self._items.items() if item.tag == tag}
        if tag is not None and not items:
            tags = list(dict.fromkeys(item.tag for item in self._items.values()))
            raise InputError(f"No entry has the tag {tag!r}. The store's tags are {tags}.")

        segment_numbers = _number_segments([item.payload for item in items.values()])
        entries: list[Entry] = []
        payloads: dict[int, Payload] = {}
        alignments: dict[int, int] = {}
        for (key, item), segment in zip(items.items(), segment_numbers, strict=True):
            entries.append(Entry(key, segment, item.payload.layout))
            payloads.setdefault(segment, item.payload)
            alignments[segment] = math.lcm(alignments.get(segment, alignment), item.alignment)
        base_alignment = math.lcm(alignment, *alignments.values())
        if base_alignment > _MAX_ALIGNMENT:
            raise InputError(
                f"The alignments' least common multiple is {base_alignment}, "
                f"but must be at most {_MAX_ALIGNMENT}."
            )

        segments: list[Segment] = []
        for segment, payload in payloads.items():
            append_segment(segments, payload.elements.nbytes, alignments[segment])
        table, base = encode_table(entries, segments, base_alignment)
        with replacing(path) as file:
            stream = Stream(file)
            stream.write_at(0, [table])
            stream.write_at(base, [])
            for segment, payload in payloads.items():
                stream.write_at(base + segments[segment].offset, chunks(payload.elements))
                progress(segment + 1, len(segments))

    def __repr__(self) -> str:
        return f"<ptd.Store, {len(self._items)} entries>"

    def _combined(self, key: str, new: _Item) -> _Item:
        old = self._items.get(key)
        if old is None:
            return new
        present = f"{key!r} is already in the store, with"
        if old.payload.digest() != new.payload.digest():
            raise InputError(f"{present} other bytes.")
        if old.payload.layout != new.payload.layout:
            raise InputError(f"{present} layout {old.payload.layout}, not {new.payload.layout}.")
        if old.tag != new.tag:
            raise InputError(f"{present} tag {old.tag!r}, not {new.tag!r}.")
        return old._replace(alignment=math.lcm(old.alignment, new.alignment))


def save(path: Path, tensors: Mapping[str, object], alignment: int = DEFAULT_ALIGNMENT) -> None:
    """Write NumPy arrays, torch tensors and bytes to a `.ptd` file, by key.

    The file at `path` is replaced only once the new one is complete.
    """
    if not isinstance(tensors, Mapping):
        raise InputError(f"Expected a mapping from keys to data, but got {type(tensors).__name__}.")
    store = Store()
    for key in tensors:
        if isinstance(tensors, File):
            store.add(key, tensors.raw(key), layout=tensors.layout(key))
        else:
            store.add(key, tensors[key])
    store.save(path, alignment=alignment)


def _check_key(key: object) -> None:
    if not isinstance(key, str):
        raise InputError(f"A key must be a string, but got {key!r}.")
    try:
        key.encode()
    except UnicodeEncodeError:
        raise InputError(f"The key {key!r} cannot be written as UTF-8.") from None


def _checked_alignment(alignment: object) -> int:
    if not isinstance(alignment, numbers.Integral) or not 0 <= int(alignment) <= _MAX_ALIGNMENT:
        raise InputError(
            f"alignment is {alignment!r}, but must be an integer from 0 to {_MAX_ALIGNMENT}."
        )
    return int(alignment) or 1


def _number_segments(payloads: Sequence[Payload]) -> list[int]:
    """Number distinct byte strings in order of first use, reading only those that look alike."""
    samples = [hash(payload.sample()) for payload in payloads]
    counts = Counter(samples)
    segments: dict[int | bytes, int] = {}
    return [
        segments.setdefault(sample if counts[sample] == 1 else payload.digest(), len(segments))
        for sample, payload in zip(samples, payloads, strict=True)
    ]
