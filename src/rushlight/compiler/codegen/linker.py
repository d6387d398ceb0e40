"""Links ELF objects into one flat image that runs wherever it is placed at the start of a page."""

import io
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from rushlight.compiler.codegen.llvm_text import KERNEL_SYMBOL
from rushlight.errors import CompileError
from rushlight.format.executable.abi import ALIGNMENT


def _low_bits(shift: int) -> Callable[[int, int, int], int]:
    return lambda word, target, _: word | ((target & 0xFFF) >> shift) << 10


def _page(word: int, target: int, place: int) -> int:
    pages = (target >> 12) - (place >> 12)
    return word | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5


# By machine and number: the 32-bit word at a place, given the word, the target and the place.
_RELOCATIONS: dict[tuple[str, int], Callable[[int, int, int], int]] = {
    ("EM_X86_64", 2): lambda _, target, place: target - place,  # PC32
    ("EM_AARCH64", 275): _page,  # ADR_PREL_PG_HI21
    ("EM_AARCH64", 277): _low_bits(0),  # ADD_ABS_LO12_NC
    ("EM_AARCH64", 278): _low_bits(0),  # LDST8_ABS_LO12_NC, and then for 16 to 128 bits
    ("EM_AARCH64", 284): _low_bits(1),
    ("EM_AARCH64", 285): _low_bits(2),
    ("EM_AARCH64", 286): _low_bits(3),
    ("EM_AARCH64", 299): _low_bits(4),
}


class Piece(NamedTuple):
    """One kernel's code and constants, with the references between them still to be filled in."""

    machine: str
    data: bytes
    entry: int
    relocations: tuple[tuple[int, int, int], ...]  # the number, the place and the target


def read_object(code: bytes) -> Piece:
    elf = ELFFile(io.BytesIO(code))
    sections = list(elf.iter_sections())
    data, starts = bytearray(), {}
    for number, section in enumerate(sections):
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section.name != ".eh_frame":
            assert not section["sh_flags"] & SH_FLAGS.SHF_WRITE, section.name
            data += bytes(-len(data) % ALIGNMENT)
            starts[number] = len(data)
            data += section.data()
    table = next(section for section in sections if isinstance(section, SymbolTableSection))
    symbols = list(table.iter_symbols())

    def address(number: int) -> int:
        symbol = symbols[number]
        if symbol["st_shndx"] not in starts:
            raise CompileError(f"A generated kernel calls {symbol.name}, which no image can hold.")
        return starts[symbol["st_shndx"]] + int(symbol["st_value"])

    relocations = tuple(
        (
            item["r_info_type"],
            starts[section["sh_info"]] + item["r_offset"],
            address(item["r_info_sym"]) + item["r_addend"],
        )
        for section in sections
        if isinstance(section, RelocationSection) and section["sh_info"] in starts
        for item in section.iter_relocations()
    )
    entry = address(next(n for n, symbol in enumerate(symbols) if symbol.name == KERNEL_SYMBOL))
    return Piece(elf["e_machine"], bytes(data), entry, relocations)


def link(pieces: Sequence[Piece]) -> tuple[bytes, list[int]]:
    """The image, and the entry point of each piece."""
    image, entries = bytearray(), []
    for piece in pieces:
        image += bytes(-len(image) % ALIGNMENT)
        base = len(image)
        image += piece.data
        entries.append(base + piece.entry)
        for number, place, target in piece.relocations:
            (word,) = struct.unpack_from("<I", image, base + place)
            word = _RELOCATIONS[piece.machine, number](word, base + target, base + place)
            struct.pack_into("<I", image, base + place, word & 0xFFFFFFFF)
    return bytes(image), entries
