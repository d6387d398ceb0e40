"""Refuses a model whose result depends on what earlier calls left in Python, or on the clock.

A cache and a log are allowed. To tell them from state, each value that keeps changing is replaced
by an `Unknown`, and calls are made in different orders.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from operator import eq
from typing import Any

import torch
from torch.fx import map_arg

from rushlight.compiler.check.trials import trial_sizes
from rushlight.compiler.frontends.torch import internals, schemas
from rushlight.compiler.frontends.torch.capture import failures
from rushlight.compiler.frontends.torch.capture.python_state import (
    Change,
    Place,
    Snapshot,
    has_same_value,
)
from rushlight.compiler.frontends.torch.events import Branch, Loop
from rushlight.compiler.frontends.torch.fidelity import hazards
from rushlight.compiler.frontends.torch.fidelity.caller import EXTREME_TURNS, Caller
from rushlight.compiler.frontends.torch.fidelity.our_draws import our_draws
from rushlight.compiler.frontends.torch.fidelity.unknown import (
    Unknown,
    Volatile,
    WasRead,
    is_volatile,
)
from rushlight.compiler.frontends.torch.specialise.variants import Variant
from rushlight.compiler.signature.declaration import Sizes

_MOST_CALLS = 32  # that follow one unknown value from variable to variable
_MOST_PATHS = 16  # through the branches on one unknown value
_MOST_QUESTIONS = 1000  # about it in one trace

Plant = Callable[[Unknown], object]  # puts it into the model


def verify(writer: Caller, variant: Variant, reader: Caller, names: list[str]) -> None:
    """`names` are those of what `writer` changed when it was traced."""
    sizes = variant.sizes if reader is writer else reader.method.variants[0].sizes
    writes = _other_ways(writer, variant)
    general = reader.method.variants[0]
    reads = writes if reader is writer else _other_ways(reader, general)
    tested = set(writer.state_paths)

    def test(plants: Iterable[tuple[str, Plant]]) -> None:
        plants = [(name, plant) for name, plant in plants if name not in tested]
        for (name, plant), way in product(plants, [(sizes, 1), *reads]):
            if error := _shown_by(plant, reader, *way):
                raise failures.python_state([name], error)
        if plants and _has_branches(general) and (error := _shown_in_traces(plants, reader)):
            raise failures.python_state([*dict(plants)], error)
        tested.update(name for name, _ in plants)

    # What some path changes is taken for state, unless an eager call shows what it is.
    unseen = set(variant.export.record.changed_on_paths)
    for way in [(variant.sizes, 0), *writes]:
        with writer.source.preserved(), reader.source.preserved():
            fresh = writer.source.snapshot()
            test(_moving(writer, *way))
            unseen -= {change.place.name for change in fresh.changes()}
    with writer.source.preserved(), reader.source.preserved():
        places = {x.name: x for x, _ in writer.source.snapshot().values()} if unseen else {}
        if absent := sorted(unseen - places.keys() - tested):
            raise failures.python_state(absent, None)
        test((name, partial(_assign, x)) for name, x in places.items() if name in unseen)

    def compare(prepare: Callable[[], object], then: Sizes, turn: int = 1) -> None:
        expected = reader.fresh(then, turn)
        with writer.source.preserved(), reader.source.preserved():
            prepare()
            actual = reader.eager(then, turn)
        # A model that fails on its second call has no other answer to give.
        if actual and expected and reader.mismatch(actual, expected, then, turn):
            raise failures.python_state(names, None)

    trials = [variant.sizes, *(x for x in trial_sizes(writer.method.size_space) if all(x.values()))]
    for first in trials:
        compare(partial(writer.eager, first, turn=2), sizes)
    for then in trials[1:] if reader is writer else ():
        compare(partial(writer.eager, variant.sizes, turn=2), then)
    for way in writes:
        compare(partial(writer.eager, *way), sizes)
    for way in reads:
        compare(partial(writer.eager, variant.sizes, turn=2), *way)
    # A record, such as the longest length so far, may grow only at sizes too large to try.
    compare(partial(_raise_records, writer, variant.sizes, names), sizes)


def _has_branches(variant: Variant) -> bool:
    return any(isinstance(event, Branch | Loop) for event in variant.export.events or ())


def _turns_on_data(variant: Variant) -> bool:
    """A branch on data has the same sizes as the example of both its sides."""
    return any(
        isinstance(event, Loop) or (isinstance(event, Branch) and eq(*event.examples))
        for event in variant.export.events or ()
    )


def _other_ways(caller: Caller, variant: Variant) -> list[tuple[Sizes, int]]:
    """Sizes and turns at which a call may take other sides of its branches than at the example."""
    ways = [(sizes, 0) for sizes in variant.side_sizes]
    ways += ((variant.sizes, turn) for turn in EXTREME_TURNS if _turns_on_data(variant))
    return [way for way in ways if caller.fresh(*way) is not None]


def verify_timeless(caller: Caller) -> None:
    sizes, uses = caller.method.variants[0].sizes, list[str]()
    with caller.source.preserved():
        sources = [pair for pair in caller.source.snapshot().values() if is_volatile(pair[1])]

        def plant(unknown: Unknown) -> None:
            for place, value in sources:
                _assign(place, Volatile(value, unknown, uses))

        if sources and (error := _shown_by(plant, caller, sizes)) and uses:
            raise failures.volatile(uses[0], error)


def _assign(place: Place, value: object) -> None:
    if place.assign:
        place.assign(value)


def _raise_records(writer: Caller, sizes: Sizes, names: list[str]) -> None:
    writer.eager(sizes)
    for place, value in writer.source.snapshot().values():
        if place.name in names and isinstance(value, int | float) and not isinstance(value, bool):
            _assign(place, 2 * value + 1)


def _moving(writer: Caller, sizes: Sizes, turn: int) -> Iterator[tuple[str, Plant]]:
    """Makes two calls, and gives what holds their inputs' values, or changes in the second too."""
    fresh, inputs = writer.source.snapshot(), writer.inputs(sizes, turn)
    taint = _Taint(inputs)

    def run(inputs: Sequence[Any]) -> Any:
        with taint:
            return writer.source.run(inputs)

    writer.call(run, inputs, None)
    kept = [change for change in fresh.changes() if taint.reaches(change.new)]
    settled = writer.source.snapshot()
    writer.eager(sizes, turn or 1)
    again = [change for change in settled.changes() if not has_same_value(change.old, change.new)]
    grown = {x.place.name for x in again if x.container is not None and len(x.old) != len(x.new)}
    for change in (*kept, *again):
        is_reused = isinstance(change.container, list | dict) and change.place.name not in grown
        yield (
            change.place.name,
            partial(_fill, change) if is_reused else partial(_assign, change.place),
        )
    yield from ((place.name, partial(_assign, place)) for place in settled.opaque)


def _fill(change: Change, unknown: Unknown) -> None:
    """Only the items that changed, so that a call may write those and then read them."""
    old, new, now = (x if isinstance(x, dict) else dict(enumerate(x)) for x in change[1:])
    for key in now.keys() & new.keys():
        if old.get(key) is not new[key]:
            change.container[key] = unknown


def _shown_by(plant: Plant, reader: Caller, sizes: Sizes, turn: int = 1) -> BaseException | None:
    """None if the results come from the same operators and operands, whatever the unknown is."""
    source = reader.source

    def operators(calls: Iterable[object]) -> list[list[str]]:
        listings = []
        with source.preserved(), internals.restored(source.buffers()):
            for _ in calls:
                inputs = reader.inputs(sizes, turn)
                with (
                    hazards.guarded(reader.method),
                    our_draws(reader.method),
                    _Listing() as listing,
                ):
                    results = source.run(inputs)
                listings.append([*listing.calls, listing.spell(results)])
        return listings

    def while_it_spreads(unknown: Unknown) -> Iterator[None]:
        """A call may only hand the value on to another variable, for a later call to read."""
        plant(unknown)
        reached: set[str] = set()
        for count in range(_MOST_CALLS):
            holders = {place.name for place, x in source.snapshot().values() if x is unknown}
            if count and holders <= reached:
                return
            reached |= holders
            yield

    usual = cache(lambda count: operators(range(count)))
    try:
        usual(1)
    except Exception:
        return None
    pending: list[tuple[bool, ...]] = [()]
    for _ in range(_MOST_PATHS):
        unknown = Unknown(answers := pending.pop())
        try:
            for each in unknown.spellings(source.snapshot):
                if (found := operators(while_it_spreads(each))) != usual(len(found)):
                    return each.branch or WasRead()
        except (Exception, WasRead) as error:
            return error
        skipped = range(unknown.asked - len(answers))
        pending += ((*answers, *[False] * count, True) for count in skipped)
        if not pending:
            return None
    return unknown.branch


def _shown_in_traces(plants: Sequence[tuple[str, Plant]], reader: Caller) -> BaseException | None:
    """As `_shown_by`, also on the paths that no made-up input takes.

    A trace is slow, so every question about the unknown is answered no, and then every one yes.
    """
    source, sizes = reader.source, reader.method.variants[0].sizes
    graphs: set[str] = set()
    for unknown in (Unknown(()), Unknown([True] * _MOST_QUESTIONS)):
        with source.preserved():
            for _, plant in plants:
                plant(unknown)
            try:
                graphs.add(_spelled(source.export(sizes, {}).program.graph))
            except (Exception, WasRead) as error:
                return error
        if not unknown.asked:
            break
    return unknown.branch if len(graphs) > 1 else None


def _spelled(graph: torch.fx.Graph) -> str:
    """The calls that its results come from. A line that is only printed makes others too."""
    live = set(graph.find_nodes(op="output"))
    for node in reversed(graph.nodes):
        if node in live or (node.op == "call_function" and node.is_impure()):
            live.update((node, *node.all_input_nodes))
    numbers = {node: at for at, node in enumerate(x for x in graph.nodes if x in live)}
    return repr([(x.target, map_arg((x.args, x.kwargs), numbers.get)) for x in numbers])


class _Listing(internals.Interceptor):
    """Spells each tensor as the calls that it comes from, in a digest."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[str] = []  # those that write
        self._digests: dict[int, tuple[weakref.ref[torch.Tensor], int]] = {}

    def spell(self, values: Any) -> str:
        def one(x: object) -> object:
            if not isinstance(x, torch.Tensor):
                return x if isinstance(x, int | float | str | None | torch.dtype) else type(x)
            held, digest = self._digests.get(id(x), (lambda: None, 0))
            return digest if held() is x else (x.shape, x.dtype)

        return repr([*map(one, internals.leaves_of(values))])

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result, call = target(*args, **kwargs), f"{target}{self.spell([args, kwargs])}"
        if internals.is_operator(target) and internals.schema(target).is_mutable:
            self.calls.append(call)
        for at, x in enumerate(filter(torch.is_tensor, internals.leaves_of(result))):
            self._digests[id(x)] = weakref.ref(x), hash((call, at))
        return result


class _Taint(internals.Interceptor):
    """Follows which tensors are computed from the values of some others."""

    def __init__(self, sources: Sequence[Any]) -> None:
        super().__init__()
        self._tainted = {id(x): weakref.ref(x) for x in sources if torch.is_tensor(x)}

    def _has(self, value: object) -> bool:
        return id(value) in self._tainted and self._tainted[id(value)]() is value

    def reaches(self, value: object) -> bool:
        held = Snapshot()
        held.add("", value)
        return any(map(self._has, held.tensors))

    def intercept(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = target(*args, **kwargs)
        name = schemas.name_of(target)
        # Scratch space is written to in every call, and what it held before is not read.
        is_scratch = name == "copy_" or "out" in kwargs
        takes_only_shape = name.endswith("_like") or name.startswith("new_")
        operands = internals.leaves_of([args, kwargs])
        if not is_scratch and not takes_only_shape and any(map(self._has, operands)):
            tensors = filter(torch.is_tensor, internals.leaves_of(result))
            self._tainted |= {id(x): weakref.ref(x) for x in tensors}
        return result
