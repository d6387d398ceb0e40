"""Makes a method's cases from its variants, so that each size runs a graph that is right for it.

A variant that is just a more general one at its sizes needs no graph of its own: it only widens the
sizes that the general one accepts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from rushlight.compiler.frontend.declaration import Declaration, Sizes
from rushlight.compiler.frontend.description import signature
from rushlight.compiler.frontend.lowering import Lowering
from rushlight.compiler.frontend.module_source import ModuleSource
from rushlight.compiler.frontend.sensitivity import Sensitivity, probe
from rushlight.compiler.frontend.source import Source
from rushlight.compiler.frontend.variants import Tracer, Variant, essence, holds_from_three, parts
from rushlight.compiler.frontend.weights import Weights
from rushlight.compiler.graph.module import Case, Function
from rushlight.compiler.symbolic import expr
from rushlight.compiler.symbolic.expr import Condition, Expr, Op
from rushlight.compiler.symbolic.facts import Constraint, Facts
from rushlight.errors import RushlightError, ShapeError

_LARGEST_STAND_IN = 64
_MOST_STAND_INS = 3


@dataclass
class _Host:
    """A variant that is compiled, and those that it serves as well."""

    variant: Variant
    guests: list[Variant] = field(default_factory=list)


class TracedMethod:
    def __init__(self, name: str, source: Source, weights: Weights) -> None:
        self.name, self.source = name, source
        self._declaration = source.declaration
        self._tracer = Tracer(source, Lowering(name, source.declaration, weights))
        self._hosts: list[_Host] = []  # in the order in which a call tries them
        self.variants: list[Variant] = []
        self._sensitivity: Sensitivity | None = None

    def build(self) -> Function:
        """It may be called again, and then makes new graphs from the same exports."""
        *stand_ins, example = _trace_sizes(self._declaration, self.source.can_retrace)
        for sizes in stand_ins:
            try:
                self._tracer.export(sizes, {})
            except RushlightError:
                continue
            try:
                return self._build(sizes)
            except ShapeError:
                continue
        return self._build(example)

    def _build(self, sizes: Sizes) -> Function:
        declaration = self._declaration
        self.variants = general, *special = self._tracer.variants(sizes)
        if self._sensitivity is None and isinstance(source := self.source, ModuleSource):
            self._sensitivity = probe(source, self._tracer.lower, general)
            if self._sensitivity.to_contiguity:  # it may then differ where a size is 1
                source.guards_strides = True
                self._tracer = Tracer(source, self._tracer.lower)
                return self._build(sizes)
        sensitivity = self._sensitivity or Sensitivity()
        sees_strides = sensitivity.to_contiguity or any(
            x.lowered.sees_strides or x.export.conduct.has_read_strides for x in self.variants
        )
        self._hosts = [_Host(general)]
        for variant in special:
            host = self._host_of(variant.fixed)
            if self._is_instance(variant, host.variant):
                host.guests.append(variant)
            else:
                self._hosts.insert(0, _Host(variant))
        own = [self._widened(Facts(), g.condition, general) for g in general.requirements]
        stated = len(general.lowered.graph.facts.constraints)
        for host in self._hosts:
            self._require_guards(host)
        if (broken := self.broken_by(declaration.examples)) is not None:
            raise ShapeError(declaration.refusal(broken, declaration.examples))
        added = (c.condition for c in general.lowered.graph.facts.constraints[stated:])
        others = [str(_match(host.variant.fixed)) for host in self._hosts[-2::-1]]
        return Function(
            self.name,
            signature(
                declaration,
                general.lowered,
                [*own, *added],
                others,
                sensitivity.to_order,
                sees_strides,
            ),
            tuple(port.name for port in declaration.ports),
            general.lowered.output_names,
            tuple(self._case(host.variant) for host in self._hosts),
        )

    def _case(self, variant: Variant) -> Case:
        tests = (self._declaration.test_for(*entry) for entry in variant.fixed.items())
        declared = tuple(port.shape for port in self._declaration.ports)
        return Case(variant.lowered.graph, declared, tuple(test for test in tests if test))

    def _host_of(self, sizes: Sizes) -> _Host:
        return next(host for host in self._hosts if host.variant.fixed.items() <= sizes.items())

    def broken_by(self, sizes: Sizes) -> Constraint | None:
        """The first constraint by which the compiled method refuses these sizes."""
        value = expr.Substitution(sizes)
        constraints = self._host_of(sizes).variant.lowered.graph.facts.constraints
        return next((c for c in constraints if value(c.condition) is False), None)

    @property
    def paths(self) -> set[str]:
        return {path for host in self._hosts for path in host.variant.lowered.paths}

    def _is_instance(self, variant: Variant, general: Variant) -> bool:
        """Whether `general`'s graph, at the variant's sizes, is the variant's."""
        if not all(variant.facts.proves(guard.condition) for guard in general.requirements):
            return False
        try:
            instance = self._tracer.lower(general.export, variant.sizes, variant.fixed).graph
        except RushlightError:
            return False
        return essence(instance) == essence(variant.lowered.graph)

    def _require_guards(self, host: _Host) -> None:
        """Each size must meet the guards of the most specific variant that it matches."""
        facts = host.variant.lowered.graph.facts
        for guard in host.variant.lowered.guards:
            for part in parts(facts, guard.condition):
                facts.require(self._widened(facts, part, host.variant), guard.site)
        for guest in host.guests:
            elsewhere, there = expr.negate(_match(guest.fixed)), facts.fork()
            try:
                there.assume(_match(guest.fixed))
            except ShapeError:
                continue  # the host's own constraints refuse those sizes already
            for guard in (*guest.requirements, *guest.lowered.guards):
                for part in parts(there, guard.condition):
                    condition = there.simplify(self._widened(there, part, guest))
                    facts.require(expr.either(elsewhere, condition), guard.site)

    def _widened(self, facts: Facts, condition: Condition, variant: Variant) -> Condition:
        """A variant's condition, or else that a more specific variant takes over."""
        covers: list[Sizes] = []
        for other in sorted(self.variants, key=lambda v: (len(v.fixed), -sum(v.fixed.values()))):
            fails = other is not variant and expr.substitute(condition, other.sizes) is False
            if fails and other.extends(variant.fixed) and not any(map(other.extends, covers)):
                covers.append(other.fixed)
        extras = ({s: cover[s] for s in cover if s not in variant.fixed} for cover in covers)
        for point in dict.fromkeys(facts.simplify(_match(extra)) for extra in extras):
            condition = _either(facts.simplify(condition), point)
        match expr.symbols_in(condition) if covers else []:
            case [symbol] if symbol.bounds.low == 0 and holds_from_three(condition, symbol):
                if all(expr.substitute(condition, {symbol: n}) is True for n in (0, 1, 2)):
                    return True
        return condition


def _match(fixed: Sizes) -> Condition:
    return expr.every(expr.equal(symbol, value) for symbol, value in fixed.items())


def _either(condition: Condition, point: Condition) -> Condition:
    """With `n != 1 or n == 1` as true, and `n >= 2 or n == 1` as `n >= 1`."""
    if expr.negate(point) is condition:
        return True
    if isinstance(point, Expr) and point.op is Op.EQUAL:
        value, symbol = sorted(point.args, key=lambda side: isinstance(side, Expr))
        if condition is expr.at_most(value + 1, symbol):
            return expr.at_most(value, symbol)
    return expr.either(condition, point)


def _trace_sizes(declaration: Declaration, can_retrace: bool) -> Sequence[Sizes]:
    """The sizes to try the general trace at, of which the last are the example's.

    A trace at size 0 or 1 would follow the model's special path for it, so larger sizes stand in:
    first ones that equal no other size, and then ones that do, in case the model needs that.
    """
    examples = declaration.examples
    small = [symbol for symbol, value in examples.items() if value in (0, 1)]
    if not small or not can_retrace:
        return [examples]
    size_of = expr.Substitution(examples)
    taken = {size_of(size) for port in declaration.ports for _, size in port.dimensions()}
    distinct = dict(examples)
    for symbol in small:
        unused = (n for n in range(2, _LARGEST_STAND_IN) if n not in taken)
        choices = (n for n in chain(unused, [2]) if declaration.allows(distinct | {symbol: n}))
        distinct[symbol] = next(choices, examples[symbol])
        taken.add(distinct[symbol])

    def candidates() -> Iterator[Sizes]:
        yield distinct
        for value in (*sorted(set(examples.values()) - {0, 1}), 2):
            yield examples | dict.fromkeys(small, value)

    result: list[Sizes] = []
    for sizes in candidates():
        if sizes != examples and sizes not in result and declaration.allows(sizes):
            result.append(sizes)
    return [*result[:_MOST_STAND_INS], examples]
