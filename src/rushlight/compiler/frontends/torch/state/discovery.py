"""Finds which of a model's attributes are state, by calling it eagerly.

A slot is state if a call changes it, a later call computes with a tensor in it, and that tensor
comes from an input or from earlier state. So a log is not, which no call reads, and neither is a
table that is cached by size, which comes from sizes and weights alone.

What is set along with such state is a part of it too: a flag that only says whether the state is
None, a count that is one of its sizes, and a table that a later call would not make again.
"""

import contextlib
import weakref
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import permutations
from typing import Any

import torch

from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.capture.private_generator import PrivateGenerator
from rushlight.compiler.frontends.torch.capture.python_state import has_same_value
from rushlight.compiler.frontends.torch.fidelity import endless, hazards
from rushlight.compiler.frontends.torch.state.layout import Length, Store
from rushlight.compiler.frontends.torch.state.slots import (
    ABSENT,
    Slot,
    parts_of,
    slots_in,
    tensors_in,
)
from rushlight.compiler.frontends.torch.tensors import has_values
from rushlight.compiler.signature.declaration import Sizes

_MOST_REPEATS = 8  # of one method, while each call changes a slot that none before it did


@contextlib.contextmanager
def undone(sources: Sequence[ModuleSource]) -> Iterator[None]:
    """A context after which the model, and PyTorch's generator, are as they were before it."""
    with contextlib.ExitStack() as stack:
        for source in sources:
            stack.enter_context(source.preserved())
        held = (x for slot in slots_in(x.module for x in sources) for x in tensors_in(slot.read()))
        buffers = {id(x): x for x in held if not isinstance(x, torch.nn.Parameter)}
        stack.enter_context(internals.restored([*filter(has_values, buffers.values())]))
        stack.enter_context(PrivateGenerator())
        yield


def sizes_to_try(source: ModuleSource) -> Sequence[Sizes]:
    """The example's, after the same with 2 for each size of 0 or 1, which may be a special case."""
    examples = source.declaration.examples
    larger = {symbol: 2 if size in (0, 1) else size for symbol, size in examples.items()}
    return [larger] * (larger != examples and source.declaration.allows(larger)) + [examples]


def agreed(sizes: Sizes, earlier: Sizes) -> Sizes:
    """With the value that each name had in an earlier call, whose batch the state may have."""
    return {symbol: earlier.get(symbol, size) for symbol, size in sizes.items()}


def runs(source: ModuleSource, sizes: Sizes) -> bool:
    """Makes an eager call, and says whether it returned."""
    return _result(source, source.inputs(sizes)) is not None


def _result(source: ModuleSource, inputs: Sequence[Any]) -> list[Any] | None:
    """None if the call fails. No trace has shown yet which operators need care."""
    with contextlib.suppress(Exception), hazards.Guard(), endless.always(), PrivateGenerator():
        return source.run(inputs)
    return None


def find_store(sources: Sequence[ModuleSource]) -> Store | None:
    """None if the model keeps no tensor in this way."""
    search = _Search(sources)
    for order in permutations(sources, min(len(sources), 2)):
        for choice in (0, -1) if any(len(sizes_to_try(x)) > 1 for x in order) else (0,):
            with undone(sources):
                earlier: Sizes = {}
                for source in order:
                    own = sizes_to_try(source)[choice]
                    if not search.repeat(source, own) and agreed(own, earlier) != own:
                        search.repeat(source, agreed(own, earlier))
                    earlier = own
    found, lengths = search.found()
    if not found:
        return None
    with undone(sources):
        for slot in found:
            slot.clear()
        outside = [source.snapshot() for source in sources]

    def is_permanent(value: object) -> bool:
        return any(snapshot.reaches(value) for snapshot in outside)

    # An object that only the state leads to is a part of the state, along with its own slots.
    return Store([slot for slot in found if is_permanent(slot.owner)], is_permanent, lengths)


class _Search:
    def __init__(self, sources: Sequence[ModuleSource]) -> None:
        self._modules = [source.module for source in sources]
        self._first = {slot.identity: (slot, slot.read()) for slot in slots_in(self._modules)}
        self._owners = {id(x) for module in self._modules for x in module.modules()}
        self._owners |= {id(slot.owner) for slot, _ in self._first.values()}
        self._owners |= {id(x) for _, value in self._first.values() for _, x in parts_of("", value)}
        self._changed: dict[Hashable, Slot] = {}
        self._derived: set[Slot] = set()
        # A tensor that several slots hold does not show through which of them it was read.
        self._read: set[Slot] = set()
        self._perhaps_read: set[Slot] = set()
        self._dropped_unread: set[Slot] = set()
        self._needed: dict[Slot, bool] = {}  # whether a call needs what it holds
        # After each call, the integers and the shapes in each slot, by name.
        self._sizes: list[dict[Slot, dict[str, int | tuple[int, ...]]]] = []
        self._counts: dict[Slot, list[str]] = {}  # the slots that hold integers and no tensor
        self._history: list[dict[Slot, Hashable]] = [{}]  # `_outline` of each slot, after each call

    def found(self) -> tuple[list[Slot], dict[str, Length]]:
        """The slots of the state, and the integers in them that seem to be sizes of its tensors."""
        state = self._derived & (self._read | self._perhaps_read - self._dropped_unread)
        tensors = [slot for slot in self._changed.values() if slot in state]
        lengths = self._lengths(tensors)

        def belongs(slot: Slot) -> bool:
            if slot in self._counts:
                return self._needed.get(slot, False) and any(
                    x in lengths for x in self._counts[slot]
                )
            return self._needed.get(slot, False) or self._is_flag_of(slot, tensors)

        found = [slot for slot in self._changed.values() if slot in state or belongs(slot)]
        return found if state else [], lengths

    def _lengths(self, state: Sequence[Slot]) -> dict[str, Length]:
        fitting: dict[str, list[Length]] = {}
        for sizes in self._sizes:
            by_size: dict[int, list[Length]] = {}
            for name, shape in (x for slot in state for x in sizes.get(slot, {}).items()):
                for axis, size in enumerate(shape if isinstance(shape, tuple) else ()):
                    by_size.setdefault(size, []).append(Length(name, axis))
            for name, value in (x for parts in sizes.values() for x in parts.items()):
                if isinstance(value, int) and value:  # 0 may stand beside None
                    equal = by_size.get(value, [])
                    fitting[name] = [x for x in fitting.get(name, equal) if x in equal]
        return {name: lengths[0] for name, lengths in fitting.items() if lengths}

    def _is_flag_of(self, flag: Slot, state: Sequence[Slot]) -> bool:
        values: dict[Hashable, Hashable] = {}
        for outlines in self._history:
            value, *ranks = (
                outlines.get(slot, _outline(self._first_value(slot))) for slot in (flag, *state)
            )
            if isinstance(value, tuple) or values.setdefault(tuple(ranks), value) != value:
                return False
        return True

    def _first_value(self, slot: Slot) -> Any:
        return self._first.get(slot.identity, (slot, ABSENT))[1]

    def repeat(self, source: ModuleSource, sizes: Sizes) -> bool:
        """False if the first call fails."""
        for turn in range(_MOST_REPEATS):
            count = len(self._changed)
            if not self._call(source, source.inputs(sizes, turn)):
                return turn > 0
            if len(self._changed) == count and (not count or turn >= 2):
                break
        for sign in (1, -1, 1):  # a branch on data may decide whether the state is kept or read
            self._call(source, [_far_out(x, sign) for x in source.inputs(sizes)])
        for slot in (self._read - self._derived | self._counts.keys()) if self._derived else ():
            if not self._needed.get(slot) and not slot.holds(self._first_value(slot)):
                self._needed[slot] = self._is_needed(slot, source, sizes)
        return True

    def _is_needed(self, slot: Slot, source: ModuleSource, sizes: Sizes) -> bool:
        """Whether the next call fails with the slot as it first was, or for a count, differs."""
        with undone([source]):
            usual = _result(source, source.inputs(sizes, turn=1))
        with undone([source]):
            slot.write(self._first_value(slot))
            other = _result(source, source.inputs(sizes, turn=1))
        if usual is None or other is None:
            return usual is not None
        return slot in self._counts and not has_same_value(usual, other)

    def _call(self, source: ModuleSource, inputs: list[Any]) -> bool:
        before = {slot: tensors_in(slot.read()) for slot in self._changed.values()}
        flow = _Flow([*inputs, *(x for tensors in before.values() for x in tensors)])
        with flow:
            if (result := _result(source, inputs)) is None:
                return False
        flow.use(result)
        for slot in slots_in(self._modules):
            slot, value = self._first.get(slot.identity, (slot, ABSENT))
            if id(slot.owner) in self._owners and not slot.holds(value):
                self._changed.setdefault(slot.identity, slot)
        after = {slot: tensors_in(slot.read()) for slot in self._changed.values()}
        for slot, tensors in after.items():
            old = {id(x) for x in before.get(slot, ())}
            arrived = [x for x in tensors if id(x) not in old]
            flow.use(arrived)  # one may have come from another slot, as in a delay line
            if any(map(flow.is_derived, arrived)) or any(map(flow.is_written, tensors)):
                self._derived.add(slot)
        self._history.append({slot: _outline(slot.read()) for slot in after})
        self._sizes.append({slot: _sizes_in(slot) for slot in after})
        self._counts |= {slot: [*x] for slot, x in self._sizes[-1].items() if x and not after[slot]}
        holders = Counter(id(x) for tensors in before.values() for x in tensors)
        for slot, tensors in before.items():
            used = [x for x in tensors if flow.is_used(x)]
            if used:
                is_certain = any(holders[id(x)] == 1 for x in used)
                (self._read if is_certain else self._perhaps_read).add(slot)
            elif tensors and after[slot] and {*map(id, tensors)}.isdisjoint(map(id, after[slot])):
                self._dropped_unread.add(slot)
        return True


def _far_out(value: Any, sign: int) -> Any:
    is_float = torch.is_tensor(value) and value.is_floating_point()
    return (value.abs() + 1) * sign * 8 if is_float else value


def _sizes_in(slot: Slot) -> dict[str, int | tuple[int, ...]]:
    return {
        name: tuple(x.shape) if isinstance(x, torch.Tensor) else x
        for name, x in parts_of(slot.name, slot.read())
        if isinstance(x, torch.Tensor) or type(x) is int
    }


def _outline(value: object) -> Hashable:
    """A flag as it is, and for anything else a tuple of the ranks of its tensors."""
    if value is ABSENT or isinstance(value, bool | None | torch.dtype | torch.device):
        return value
    return tuple(x.dim() for x in tensors_in(value))


class _Flow(internals.Interceptor):
    """Follows which of some tensors are used, and which others get values from theirs."""

    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__()
        self._sources = {id(x): x for x in sources if torch.is_tensor(x)}
        self._derived = weakref.WeakValueDictionary(self._sources)
        self._used: set[int] = set()
        # The tensors that derived values were written to, kept so that none has its memory reused.
        self._written: dict[int, torch.Tensor] = {}

    def use(self, values: Sequence[Any]) -> None:
        self._used |= self._sources.keys() & map(id, values)

    def is_used(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._used

    def is_derived(self, value: object) -> bool:
        return id(value) in self._derived or (torch.is_tensor(value) and self.is_written(value))

    def is_written(self, tensor: torch.Tensor) -> bool:
        return bool(self._written) and memory_of(tensor) in self._written

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result, operands = target(*args, **kwargs), internals.leaves_of([args, kwargs])
        self.use(operands)
        name = schemas.name_of(target)
        takes_only_shape = name.endswith("_like") or name.startswith("new_")
        if not takes_only_shape and any(map(self.is_derived, operands)):
            tensors = [*filter(torch.is_tensor, internals.leaves_of(result))]
            self._derived.update({id(x): x for x in tensors})
            if internals.is_operator(target) and internals.schema(target).is_mutable:
                self._written |= {memory_of(x): x for x in tensors if memory_of(x)}
        return result


def memory_of(tensor: torch.Tensor) -> int:
    """The same for all views of one tensor, and 0 for one that has no elements."""
    return tensor.untyped_storage().data_ptr() if has_values(tensor) and tensor.numel() else 0
