"""Traces a method in general, and again at each size of 0 or 1 where that trace does not hold."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import torch

from rushlight.compiler.frontends.torch.capture.failures import NEEDS_A_NUMBER, together
from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.compiler.frontends.torch.capture.source import Export, Source
from rushlight.compiler.frontends.torch.convert.flow.knowledge import is_modest
from rushlight.compiler.frontends.torch.events import Branch
from rushlight.compiler.frontends.torch.fx.importer import Imported, Importer
from rushlight.compiler.frontends.torch.specialise.larger_sizes import without_ones
from rushlight.compiler.graph.simplify import canonical_form
from rushlight.compiler.signature.declaration import Sizes
from rushlight.compiler.site import NOWHERE
from rushlight.compiler.symbolic import Condition, Expr, Facts, Op, expr, is_fresh
from rushlight.errors import CompileError, RushlightError, ShapeError

# Beyond the general one. It allows every combination of four dimensions being 1.
MAX_TRACES = 15
_MOST_FIXED_AT_ONCE = 3
_MOST_BOUNDS_TRIED = 2
_MOST_LINES_SHOWN = 8
_FIXES = "is declared dynamic, but the model fixes it at"
_MOST_SIDES_TRIED = 8
# Besides the elementwise operators.
_BROADCASTING = frozenset(
    (
        *("matmul", "einsum", "expand", "expand_as", "broadcast_to", "broadcast_tensors", "copy_"),
        *("masked_fill_", "scaled_dot_product_attention", "__and__", "__or__", "__xor__"),
    )
)


@dataclass(frozen=True)
class Variant:
    """A trace at `sizes`, in which the symbols of `fixed` are not dynamic."""

    sizes: Sizes
    fixed: Sizes
    export: Export
    imported: Imported

    @cached_property
    def requirements(self) -> list[Guard]:
        """What our own rules and the declaration ask of the inputs' sizes."""
        return [
            Guard(constraint.condition, constraint.site, required=True)
            for constraint in self.imported.graph.facts.constraints
            if not any(map(is_fresh, expr.symbols_in(constraint.condition)))
        ]

    @cached_property
    def facts(self) -> Facts:
        """All that holds wherever the trace does."""
        facts = self.imported.graph.facts.fork()
        for guard in self.imported.guards:
            facts.require(guard.condition, guard.site)
        return facts

    @cached_property
    def side_sizes(self) -> list[Sizes]:
        """Some other sizes, at which a call takes the other sides of its branches."""
        branches = (event for event in self.export.events or () if isinstance(event, Branch))
        found = {
            tuple(x.items()): x for event in branches for x in event.examples if x != self.sizes
        }
        return [x for x in found.values() if is_modest(x, self.sizes) and _holds(self, x)][
            :_MOST_SIDES_TRIED
        ]

    def leaves_out(self, sizes: Sizes) -> bool:
        """Whether its guards refuse sizes that no more specific variant would be traced for."""
        facts, value = self.imported.graph.facts, expr.Substitution(sizes)
        broken = [x.condition for x in self.imported.guards if value(x.condition) is False]
        exceptions = {x for c in broken for part in parts(facts, c) for x in _few_exceptions(part)}
        changed = sizes.items() - self.sizes.items()
        return bool(broken) and all(x[1] > 2 and x not in exceptions for x in changed)

    def extends(self, other: Sizes) -> bool:
        return self.fixed.items() >= other.items()


class Tracer:
    def __init__(self, source: Source, lower: Importer) -> None:
        self._source, self._declaration, self.lower = source, source.declaration, lower
        self._exports: dict[Any, Export | RushlightError] = {}

    def export(self, sizes: Sizes, fixed: Sizes) -> Export:
        key = frozenset(sizes.items()), frozenset(fixed)
        if key not in self._exports:
            try:
                self._exports[key] = self._source.export(sizes, fixed)
            except RushlightError as error:
                self._exports[key] = error
        if isinstance(result := self._exports[key], RushlightError):
            raise result
        return result

    def general(self, sizes: Sizes) -> tuple[Variant, Sizes | None]:
        """Traced at `sizes`, or at larger ones if that makes it more general.

        If the model takes another path at those, they come with the trace at `sizes`.
        """
        general = self._variant(sizes, {})
        assumed = general.imported.guards[len(general.export.guards) :]
        if assumed and self._source.can_retrace:
            larger = without_ones(self._declaration, sizes, general.requirements, assumed)
            with suppress(RushlightError):
                other = general if larger == sizes else self._variant(larger, {})
                if _result_types(other) == _result_types(general):
                    return (other, None) if _holds(other, sizes) else (general, larger)
        return general, None

    def variants(self, general: Variant) -> list[Variant]:
        """The general variant, and then the others, least specific first."""
        variants, sizes = [general], general.sizes
        untraced: list[Sizes] = []  # the sizes that have no variant
        if not self._source.can_retrace:
            return variants
        settled = self._settled_symbols(
            [*general.requirements, *general.imported.guards], sizes, {}
        )
        if problems := self._fixings(settled, ()):
            raise ShapeError(together(problems))
        examples = self._declaration.examples
        pending = list(self._edges(general))
        if not _holds(general, examples):
            change = {symbol: value for symbol, value in examples.items() if value != sizes[symbol]}
            pending += self._allowed(0, general, change)
        while pending and len(variants) + len(untraced) <= MAX_TRACES:
            entry = min(pending, key=lambda entry: (entry[0], len(entry[1])))
            pending.remove(entry)
            fixed = entry[1]
            known = any(fixed == variant.fixed for variant in variants)
            if known or any(fixed.items() >= failed.items() for failed in untraced):
                continue
            try:
                variant = self._variant({**sizes, **fixed}, fixed)
            except RushlightError:
                untraced.append(fixed)
                continue
            if _result_types(variant) != _result_types(general):
                untraced.append(fixed)
                continue
            variants.append(variant)
            pending += self._edges(variant)
        return sorted(variants, key=lambda variant: len(variant.fixed))

    def _variant(self, sizes: Sizes, fixed: Sizes) -> Variant:
        export = self.export(sizes, fixed)
        settled = self._settled_symbols(export.guards, sizes, fixed)
        problems = [*export.problems, *(() if fixed else self._fixings(settled, export.guards))]
        try:
            variant = Variant(sizes, fixed, export, self.lower(export, sizes, fixed, settled))
        except (CompileError, ShapeError) as error:
            if not problems:
                raise
            problems += [str(error)] if isinstance(error, CompileError) else []
        if problems:
            is_of_sizes = all(_FIXES in problem for problem in problems)
            raise (ShapeError if is_of_sizes else CompileError)(together(problems))
        return self._without_idle_bounds(variant) if self._source.can_retrace else variant

    def _without_idle_bounds(self, variant: Variant) -> Variant:
        """Drops a guard such as `samples >= 720` if the trace below that is the same.

        It comes from asking whether a size inside the model is 1, which no input's size shows.
        """
        facts = variant.imported.graph.facts
        asking: dict[Condition, list[Guard]] = {}
        for guard in variant.imported.guards:
            if not guard.required and len(simple := parts(facts, guard.condition)) == 1:
                asking.setdefault(simple[0], []).append(guard)
        bounds = [
            (condition.args[1], condition.args[0] - 1, guards)
            for condition, guards in asking.items()
            if isinstance(condition, Expr) and _is_lower_bound(condition)
        ]
        for symbol, below, guards in bounds[:_MOST_BOUNDS_TRIED]:
            others = [guard for guard in variant.imported.guards if guard not in guards]
            trimmed = replace(variant, imported=variant.imported._replace(guards=others))
            with suppress(RushlightError):
                if self._holds_up_to(trimmed, symbol, below):
                    variant = trimmed
        return variant

    def _holds_up_to(self, variant: Variant, symbol: Expr, most: int) -> bool:
        sizes = {**variant.sizes, symbol: most}
        equal = variant.imported.graph.facts.eliminated
        sizes |= {s: expr.substitute(variant.facts.simplify(s), sizes) for s in sizes if s in equal}
        if not _holds(variant, sizes):
            return False
        known = [*variant.requirements, Guard(expr.at_most(symbol, most), NOWHERE, required=True)]
        export = self.export(sizes, variant.fixed)
        ours, theirs = (
            self.lower(x, sizes, variant.fixed, known) for x in (variant.export, export)
        )
        other, there = Variant(sizes, variant.fixed, export, theirs), variant.facts.fork()
        there.require(known[-1].condition)
        return (
            all(there.proves(guard.condition) for guard in (*other.requirements, *theirs.guards))
            and _result_types(other) == _result_types(variant)
            and canonical_form(ours.graph) == canonical_form(theirs.graph)
        )

    def _settled_symbols(self, guards: Iterable[Guard], sizes: Sizes, fixed: Sizes) -> list[Guard]:
        """The value of each symbol that the guards leave only one, which is an error in general."""
        declaration = self._declaration
        facts = declaration.facts(sizes, fixed)
        free = {s for s in declaration.examples if isinstance(facts.simplify(s), Expr)}
        settled = []
        for guard in guards:
            if facts.proves(guard.condition):
                continue
            facts.require(guard.condition, guard.site)
            for symbol in (s for s in expr.symbols_in(guard.condition) if s in free):
                if isinstance(value := facts.simplify(symbol), Expr):
                    continue
                free.remove(symbol)
                settled.append(replace(guard, condition=expr.equal(symbol, value)))
        return settled

    def _fixings(self, settled: Sequence[Guard], guards: Sequence[Guard]) -> list[str]:
        """A message for each declared size that is settled, with all the lines that fix it."""
        declaration, messages = self._declaration, []
        for first in settled if self._source.can_retrace else ():
            (symbol,) = expr.symbols_in(first.condition)
            if symbol not in declaration.optional:
                value = _value_under(first.condition, symbol)
                others = (x for x in guards if _value_under(x.condition, symbol) == value)
                places = {(x.site.file, x.site.line): x for x in (first, *others)}
                messages.append(
                    _fixed_message(symbol, declaration.place(symbol), value, [*places.values()])
                )
        return messages

    def _edges(self, variant: Variant) -> Iterator[tuple[int, Sizes]]:
        """Sizes at which another trace may hold where this one does not, each after its urgency."""
        equalities = {s: variant.facts.simplify(s) for s in variant.facts.eliminated}
        unify = expr.Substitution({s: v for s, v in equalities.items() if isinstance(v, Expr)})

        always = Facts()

        def carry(urgency: int, change: Sizes) -> Iterator[tuple[int, Sizes]]:
            """With the symbols that must change along with these."""
            carried = {s: expr.substitute(unify(s), change) for s in variant.sizes}
            whole = {s: value for s, value in carried.items() if isinstance(value, int)}
            return self._allowed(urgency, variant, whole)

        for guard in (*variant.requirements, *variant.imported.guards):
            condition = unify(guard.condition)
            if always.proves(condition):
                continue
            for change in _failing_edges(condition, variant):
                if 0 in change.values() and not _may_differ_at_zero(guard, variant, change):
                    continue
                yield from carry(1 if 1 in change.values() else 2, change)
            for part in () if guard.required else parts(variant.imported.graph.facts, condition):
                for symbol, value in _few_exceptions(part):
                    yield from carry(2, {symbol: value})
        for guard in variant.requirements:
            match guard.condition:
                case Expr(op=Op.EQUAL, args=(Expr(op=Op.SYMBOL), Expr(op=Op.SYMBOL)) as pair):
                    for symbol in pair if _broadcasts(guard.site.operator) else ():
                        if symbol not in self._declaration.unnamed:
                            yield from self._allowed(3, variant, {symbol: 1})

    def _allowed(
        self, urgency: int, variant: Variant, change: Sizes
    ) -> Iterator[tuple[int, Sizes]]:
        declaration = self._declaration
        testable = all(declaration.test_for(symbol, 0) for symbol in change)
        if testable and declaration.allows({**variant.sizes, **change}):
            yield urgency, {**variant.fixed, **change}


def parts(facts: Facts, condition: Condition) -> list[Condition]:
    """The simple conditions that together say the same, where the facts hold."""
    if facts.proves(condition):
        return []
    scratch = facts.fork()
    scratch.require(condition)
    return [constraint.condition for constraint in scratch.constraints]


def _holds(variant: Variant, sizes: Sizes) -> bool:
    value = expr.Substitution(sizes)
    return all(
        value(g.condition) is True for g in (*variant.requirements, *variant.imported.guards)
    )


def holds_from_three(condition: Condition, symbol: Expr) -> bool:
    facts = Facts()
    facts.assume(expr.at_most(3, symbol))
    return facts.proves(condition)


def _few_exceptions(condition: Condition) -> list[tuple[Expr, int]]:
    """The sizes past 1 that break a condition such as `n != 2`, which `x[1:]` being 1 gives."""
    match condition:
        case Expr(op=Op.NOT, args=(Expr(op=Op.EQUAL, args=sides),)):
            value, symbol = sorted(sides, key=lambda side: isinstance(side, Expr))
            if isinstance(value, int) and symbol.op is Op.SYMBOL and value > 1:
                return [(symbol, value)]
    match expr.symbols_in(condition):
        case [symbol] if holds_from_three(condition, symbol):
            failing = [n for n in (2, 1, 0) if expr.substitute(condition, {symbol: n}) is False]
            return [(symbol, n) for n in failing] if 2 in failing else []
    return []


def _is_lower_bound(condition: Expr) -> bool:
    """Of one symbol, and past the sizes 0 and 1."""
    match condition:
        case Expr(op=Op.AT_MOST, args=(int(least), Expr(op=Op.SYMBOL))):
            return least > 2
    return False


def _failing_edges(condition: Any, variant: Variant) -> Iterator[dict[Expr, int]]:
    """The least sets of symbols that break a condition by being 0 or 1, but not by being 2."""
    symbols = [s for s in expr.symbols_in(condition) if s not in variant.fixed]

    def holds(changed: Iterable[Expr], value: int) -> bool:
        return (
            expr.substitute(condition, {**variant.sizes, **dict.fromkeys(changed, value)}) is True
        )

    for value in (1, 0):
        found: list[set[Expr]] = []
        for count in range(1, _MOST_FIXED_AT_ONCE + 1):
            for changed in combinations(symbols, count):
                is_least = not any(earlier <= set(changed) for earlier in found)
                if is_least and not holds(changed, value) and holds(changed, 2):
                    found.append(set(changed))
                    yield dict.fromkeys(changed, value)
            if len(symbols) > MAX_TRACES:
                break


def _may_differ_at_zero(guard: Guard, variant: Variant, change: Sizes) -> bool:
    """A trace takes seconds, and most models that ask `n > 1` just fail when n is 0."""
    at_zero = expr.Substitution({**variant.sizes, **change})
    at_one = expr.Substitution({**variant.sizes, **dict.fromkeys(change, 1)})
    return not guard.required and (
        at_one(guard.condition) is True
        or all(at_zero(other.condition) is True for other in variant.requirements)
    )


def _broadcasts(operator: str) -> bool:
    with suppress(AttributeError):
        packet = getattr(torch.ops.aten, operator)
        if any(torch.Tag.pointwise in getattr(packet, name).tags for name in packet.overloads()):
            return True
    return operator in _BROADCASTING


def _result_types(variant: Variant) -> Any:
    return variant.imported.result, [(x.dtype, x.rank) for x in variant.imported.graph.outputs]


def _value_under(condition: Condition, symbol: Expr) -> Any:
    facts = Facts()
    with suppress(ShapeError):
        facts.assume(condition)
    return facts.simplify(symbol)


def _fixed_message(symbol: Expr, place: str, value: int, guards: Sequence[Guard]) -> str:
    lines = "".join(f"\n  Required by {x.site}.{x.quotation}" for x in guards[:_MOST_LINES_SHOWN])
    reasons = "".join(f"\n{reason}" for reason in dict.fromkeys(x.reason for x in guards) if reason)
    if not reasons and not all(guard.required for guard in guards):
        reasons = f"\n{NEEDS_A_NUMBER}"
    return f"{symbol} ({place}) {_FIXES} {value}.{lines}{reasons}\nDeclare it as {value}."
