"""A `.rush` file as a whole: `write` makes one, and `read` opens one without running any of it."""

import os
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from rushlight.errors import FormatError
from rushlight.format.executable import schema
from rushlight.format.executable.opcodes import Opcode
from rushlight.format.executable.program import FORMAT_VERSION, VARIADIC, Debug, Executable
from rushlight.format.files import Source
from rushlight.format.flat_tensor.container import Container
from rushlight.format.flat_tensor.layout import Layout
from rushlight.format.rush import records, weight_set
from rushlight.format.rush.attachments import Attachments
from rushlight.format.rush.bundle_writer import write, write_weights
from rushlight.format.rush.records import Header, Manifest

__all__ = ["Bundle", "describe", "is_program", "read", "write", "write_weights"]


class Bundle:
    """A program whose checksums have been verified. Its weights are opened only when asked for."""

    executable: Executable
    debug: Debug

    def __init__(self, source: Source, weights_file: Source | None = None) -> None:
        self._container = container = Container(source, "a Rushlight program")
        if not is_program(container):
            raise FormatError(f"{container.name} is a weight file (.ptd), not a Rushlight program.")
        self._folder = None
        if isinstance(source, str | os.PathLike):
            self._folder = os.path.join(os.getcwd(), os.path.dirname(source))
        self._named_weights = weights_file
        self._header = header = Header.decode(self._entry(records.HEADER_KEY), container.name)

        program = self._checked(records.PROGRAM_KEY, header.program_checksum)
        executable = schema.decode_program(
            program, lambda target: bytes(self._entry(records.CODE_PREFIX + target)), container.name
        )
        recipe = self._checked(records.RECIPE_KEY, header.recipe_checksum)
        self.executable = replace(executable, recipe=recipe)
        debug = self._checked(records.DEBUG_KEY, header.debug_checksum)
        self.debug = schema.decode_debug(debug, container.name)

    def _entry(self, key: str) -> memoryview:
        if key not in self._container.index:
            raise FormatError(f"{self._container.name} is damaged: it lacks {key}.")
        return self._container.raw(key)

    def _checked(self, key: str, checksum: int) -> bytes:
        data = bytes(self._entry(key))
        if zlib.crc32(data) != checksum:
            raise FormatError(
                f"{self._container.name} is damaged: {key} does not match its checksum."
            )
        return data

    @property
    def weights_file(self) -> str | None:
        """The name of the default weights file, relative to the program, if they are apart."""
        return self._header.weights_file or None

    @property
    def weights_path(self) -> str | None:
        """Where that file is, if the program was read from a path."""
        if self._folder is None or self.weights_file is None:
            return None
        return os.path.join(self._folder, self.weights_file)

    @property
    def attachments(self) -> Attachments:
        return Attachments(self._container)

    def describe(self) -> dict[str, Any]:
        return describe(self.executable, self.attachments.sizes())

    def weights(self) -> Iterator[NDArray[Any]]:
        """A read-only array over each weight's bytes, in the program's order."""
        container, manifest = self._open_weights()
        if not weight_set.table_is_as_written(container, manifest):
            self._check_values(container, manifest)
        return (
            Layout(weight.dtype, weight.shape).view(container.raw(weight.key), repr(weight.key))
            for weight in self.executable.weights
        )

    def verify(self) -> None:
        """Raise FormatError unless the weights are the right ones and all checksums match."""
        self.attachments.verify()
        self._check_values(*self._open_weights())

    def _check_values(self, container: Container, manifest: Manifest) -> None:
        keys = [weight.key for weight in self.executable.weights]
        weight_set.check_values(container, manifest, keys)

    def _open_weights(self) -> tuple[Container, Manifest]:
        if self._named_weights is not None:
            container = Container(self._named_weights, "a weight file (.ptd)")
        elif self.weights_file is not None:
            container = self._open_default_weights(self.weights_file)
        else:
            container = self._container
            self._entry(records.MANIFEST_KEY)
        manifest = weight_set.read_manifest(container)
        weight_set.check_fit(container, manifest, self.executable)
        if self._named_weights is None and manifest.content_id != self._header.content_id:
            raise FormatError(
                f"{container.name} has the wrong weights: they are not those saved with "
                f"{self._container.name}. Name it as the weights file to use it anyway."
            )
        return container, manifest

    def _open_default_weights(self, name: str) -> Container:
        apart = f"The weights of {self._container.name} are in {name}"
        if self.weights_path is None:
            raise FormatError(f"{apart}, which must be named as its weights file.")
        try:
            return Container(self.weights_path, "a weight file (.ptd)")
        except FileNotFoundError:
            raise FormatError(f"{apart}, which is not beside it.") from None


def is_program(container: Container) -> bool:
    """Either key will do, so that damage to one does not turn a program into a weight file."""
    return records.HEADER_KEY in container.index or records.PROGRAM_KEY in container.index


def read(source: Source, weights_file: Source | None = None) -> Bundle:
    """Open a `.rush` file from a path or a buffer. `weights_file` stands in for its own weights."""
    return Bundle(source, weights_file)


def describe(executable: Executable, attachment_sizes: Mapping[str, int]) -> dict[str, Any]:
    """The signatures, operators, weights, attachments and state of a program, as JSON."""
    calls = Counter(
        instruction.a
        for method in executable.methods
        for instruction in method.instructions
        if instruction.opcode in (Opcode.OP, Opcode.OPN)
    )
    weights, form = executable.weights, executable.weight_form
    return {
        "format": FORMAT_VERSION,
        "targets": [image.target for image in executable.images],
        "methods": {method.name: method.signature.describe() for method in executable.methods},
        "operators": [
            {
                "name": operator.name,
                "inputs": None if operator.inputs == VARIADIC else operator.inputs,
                "calls": calls[index],
            }
            for index, operator in enumerate(executable.operators)
        ],
        "weights": {
            "count": len(weights),
            "form": form and form.value,
            "bytes": sum(weight.bytes for weight in weights),
        },
        "attachments": [
            {"name": name, "bytes": size} for name, size in sorted(attachment_sizes.items())
        ],
        "state": [
            {
                "name": state.name,
                "dtype": weights[state.weight].dtype,
                "shape": ["..."]
                if state.resizable
                else ["length"] * state.grows + [*weights[state.weight].shape[state.grows :]],
            }
            for state in executable.states
        ],
    }
