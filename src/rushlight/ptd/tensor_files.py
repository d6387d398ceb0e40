"""Reads and writes files of named tensors: `.ptd`, `.safetensors`, `.npz` and `.npy`."""

import io
import os
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight import ptd
from rushlight.errors import FormatError, InputError
from rushlight.format import foreign
from rushlight.format.files import map_source, replacing
from rushlight.format.flat_tensor.container import Container
from rushlight.format.flat_tensor.container_writer import DEFAULT_ALIGNMENT, chunks
from rushlight.format.flat_tensor.layout import SCALAR_TYPES, Layout
from rushlight.ptd import safetensors_file

UNNAMED = "arr_0"  # the key of a .npy file's array, as NumPy names one in an archive
_SUFFIXES = (".ptd", ".safetensors", ".npz", ".npy")


class Tensor(NamedTuple):
    """An entry as it is stored, so that one of a type that NumPy lacks can still be copied."""

    layout: Layout | None  # None for a plain blob
    data: memoryview

    def array(self, subject: str) -> NDArray[Any]:
        """The entry as an array: a blob is a vector of uint8."""
        return self.layout_or_bytes().view(self.data, subject)

    def layout_or_bytes(self) -> Layout:
        return self.layout or Layout("uint8", [self.data.nbytes])

    def elements(self, subject: str) -> NDArray[Any]:
        """The entry with each element as an unsigned integer of its size, whatever its type."""
        layout = self.layout_or_bytes()
        layout.require_fit(self.data.nbytes, subject)
        bits = f"uint{8 * SCALAR_TYPES[layout.dtype].size}"
        is_packed = SCALAR_TYPES[layout.dtype].values_per_byte > 1
        as_integers = layout if is_packed else Layout(bits, layout.sizes, layout.dim_order)
        return as_integers.view(self.data, subject)


def from_array(array: NDArray[Any]) -> Tensor:
    native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return Tensor(Layout(array.dtype.name, array.shape), native.reshape(-1).view(np.uint8).data)


def read(path: Path) -> dict[str, Tensor]:
    """A file's entries, by its content and not its name. All but NumPy's files are mapped."""
    return parse(*map_source(path))


def parse(data: memoryview, name: str, only: str | None = None) -> dict[str, Tensor]:
    """If there is an entry called `only`, the others may be left out."""
    if foreign.is_flat_tensor(data):
        container = Container(data, name=name)
        return {key: Tensor(container.layout(key), container.raw(key)) for key in container.index}
    kind = foreign.identify(bytes(data[: foreign.HEAD_SIZE]))
    if kind == foreign.SAFETENSORS:
        return {key: Tensor(*entry) for key, entry in safetensors_file.read(data, name).items()}
    if kind in (foreign.NUMPY_ARRAY, foreign.NUMPY_ARCHIVE):
        return _parse_numpy(data, name, only)
    way_out = " safetensors.torch.save_file writes one." if kind == foreign.CHECKPOINT else ""
    raise FormatError(
        f"{name} is {f'{kind}, ' if kind else ''}not a .ptd, .safetensors, .npz or .npy file."
        + way_out
    )


def _parse_numpy(data: memoryview, name: str, only: str | None) -> dict[str, Tensor]:
    try:
        content = np.load(name if os.path.isfile(name) else io.BytesIO(data), allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {UNNAMED: from_array(content)}
        with content:
            keys = [key for key in content if key == only] or list(content)
            return {key: from_array(np.asarray(content[key])) for key in keys}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError) as error:
        pickled = "it holds Python objects, which are never unpickled. np.savez saves a dict."
        reason = pickled if "allow_pickle" in str(error) else error
        raise FormatError(f"{name} cannot be read as arrays of numbers: {reason}") from None


def check_destination(path: Path, count: int) -> None:
    """Refuse a name that says no format, or a format that cannot hold `count` tensors."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(_SUFFIXES)}.")
    if path.suffix.lower() == ".npy" and count != 1:
        raise InputError(f"{path} can hold one array, but there are {count}. Write a .npz.")


def write(
    path: Path,
    tensors: Mapping[str, Tensor],
    alignment: int = DEFAULT_ALIGNMENT,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Write the format that `path` ends in. Only a `.ptd` has alignments, blobs and dim orders."""
    check_destination(path, len(tensors))
    suffix = path.suffix.lower()
    if suffix == ".ptd":
        store = ptd.Store()
        for key, tensor in tensors.items():
            store.add(key, tensor.data, layout=tensor.layout)
        store._write(path, None, alignment, progress)
        return

    def reporting(keys: list[str]) -> Iterator[str]:
        for done, key in enumerate(keys, 1):
            yield key
            progress(done, len(keys))

    with replacing(path) as file:
        if suffix == ".safetensors":
            elements = {key: tensor.elements(repr(key)) for key, tensor in tensors.items()}
            layouts = {key: tensor.layout_or_bytes() for key, tensor in tensors.items()}
            header, order = safetensors_file.plan(layouts)
            file.write(header)
            for key in reporting(order):
                file.writelines(chunks(elements[key]))
        elif suffix == ".npy":
            np.save(file, _numpy_array(*next(iter(tensors.items()))), allow_pickle=False)
        else:
            # np.savez would take a tensor that is named "file" for its own parameter.
            with zipfile.ZipFile(file, "w") as archive:
                for key in reporting(list(tensors)):
                    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                        np.save(member, _numpy_array(key, tensors[key]), allow_pickle=False)


def _numpy_array(key: str, tensor: Tensor) -> NDArray[Any]:
    dtype = tensor.layout_or_bytes().dtype
    scalar_type = SCALAR_TYPES.get(dtype)
    if scalar_type and (scalar_type.viewed_as or scalar_type.needs_ml_dtypes):
        other = ".safetensors or .ptd" if scalar_type.needs_ml_dtypes else ".ptd"
        raise InputError(f"{key!r} is {dtype}, which NumPy's files cannot hold. Write a {other}.")
    return tensor.array(repr(key))
