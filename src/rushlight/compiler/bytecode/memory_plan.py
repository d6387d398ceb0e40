"""Lets temporary buffers share slots of an arena, when their lifetimes do not overlap.

A slot is as large as its largest buffer at the sizes of the call, so the plan holds for all sizes.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

from rushlight.compiler.bytecode.execution_plan import Storage
from rushlight.compiler.symbolic import Facts, Op, Size, expr, walk

# Buffers are matched to slots as if every symbol had this value.
TYPICAL_SIZE = 64
MAX_CANDIDATES = 16


@dataclass(eq=False)
class ArenaSlot:
    bytes: Size = 0
    typical_bytes: int = 0
    storages: list[Storage] = field(default_factory=list)


class _Typical(expr.Substitution):
    def __call__(self, value: expr.Scalar) -> int:
        symbols = [node for node in walk(value, self.values) if node.op is Op.SYMBOL]
        self.values |= dict.fromkeys(symbols, TYPICAL_SIZE)
        result = super().__call__(value)
        return result if isinstance(result, int) else TYPICAL_SIZE


def plan_memory(storages: Sequence[Storage], facts: Facts) -> list[ArenaSlot]:
    """The storages come in the order in which they are first written."""
    slots: list[ArenaSlot] = []
    busy: list[tuple[int, int]] = []  # the last step of each slot that is in use, and its number
    free: list[int] = []  # the latest to be freed, which is likeliest to be in cache, is last
    typical = _Typical({})
    for storage in storages:
        while busy and busy[0][0] < storage.first:
            free.append(heapq.heappop(busy)[1])
        size = facts.simplify(storage.type.bytes)
        needed = typical(size)
        if free:
            spare = {n: slots[n].typical_bytes - needed for n in reversed(free[-MAX_CANDIDATES:])}
            number = min(spare, key=lambda n: (spare[n] < 0, abs(spare[n])))
            del free[len(free) - 1 - list(spare).index(number)]
        else:
            number = len(slots)
            slots.append(ArenaSlot(size))
        slot = slots[number]
        slot.bytes = facts.simplify(expr.maximum(slot.bytes, size))
        slot.typical_bytes = max(slot.typical_bytes, needed)
        slot.storages.append(storage)
        heapq.heappush(busy, (storage.last, number))
    return slots
