"""Makes a method's cases from its variants, so that each size runs a graph that is right for it.

A variant that is just a more general one at its sizes needs no graph of its own: it only widens the
sizes that the general one accepts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

from rushlight.compiler.check.trials import SizeSpace
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.capture.source import Source
from rushlight.compiler.frontends.torch.convert.flow.plan import Plan, Retry
from rushlight.compiler.frontends.torch.convert.session import convert
from rushlight.compiler.frontends.torch.fx.importer import Importer
from rushlight.compiler.frontends.torch.specialise.escalation import Escalation, Shortcut
from rushlight.compiler.frontends.torch.specialise.sensitivity import Sensitivity, probe
from rushlight.compiler.frontends.torch.specialise.variants import (
    Tracer,
    Variant,
    holds_from_three,
    parts,
)
from rushlight.compiler.frontends.torch.tensors import TensorTable
from rushlight.compiler.graph import Case, Function, written_paths
from rushlight.compiler.graph.simplify import canonical_form
from rushlight.compiler.signature.declaration import Declaration, Sizes
from rushlight.compiler.signature.describe import describe, stored_shape
from rushlight.compiler.symbolic import Condition, Constraint, Expr, Facts, Op, expr
from rushlight.errors import CompileError, RushlightError, ShapeError
from rushlight.sizes.solver import move

_LARGEST_STAND_IN = 64
_MOST_STAND_INS = 3
_MOST_SPLITS = 3  # each doubles the model


@dataclass
class _CompiledVariant:
    """A variant that gets a graph, and the more specific ones that are instances of that graph."""

    variant: Variant
    instances: list[Variant] = field(default_factory=list)


class TracedMethod:
    def __init__(self, name: str, source: Source, table: TensorTable) -> None:
        self.name, self.source = name, source
        self._declaration = source.declaration
        self._tracer = Tracer(source, Importer(name, source.declaration, table))
        self._compiled: list[_CompiledVariant] = []  # in the order in which a call tries them
        self.variants: list[Variant] = []
        self._sensitivity: Sensitivity | None = None

    def build(self) -> Function:
        """From a plain trace if that will do, and else from one that follows every path."""
        if not isinstance(source := self.source, ModuleSource):
            return self._traced()
        plan, plainly, sizes, would_unroll = Plan(convert), self._tracer, None, False
        source.is_impatient = not source.prefers_plain
        try:
            plain = self._traced(may_stop=not source.prefers_plain)
            if source.prefers_plain or not self._escalation.is_needed:
                return plain
            plan.splits = self._escalation.splits[:_MOST_SPLITS]
        except Shortcut as shortcut:
            sizes = shortcut.sizes
        except Retry:
            would_unroll = not self._declaration.optional  # only to find that it fixes a size
        except (CompileError, ShapeError):
            pass
        finally:
            source.is_impatient = False
        try:
            return self._on_every_path(source, plan, sizes)
        except (CompileError, ShapeError) as caught:
            error = caught
        if would_unroll and plan.is_used:
            raise error
        source.plan, self._tracer, self._sensitivity = None, plainly, None
        try:
            plain = self._traced()
        except (CompileError, ShapeError) as failure:
            shown = error if plan.is_used else failure
            raise shown from shown.__cause__
        self._escalation.warn(error)
        return plain

    def _on_every_path(self, source: ModuleSource, plan: Plan, sizes: Sizes | None) -> Function:
        source.plan = plan
        while True:
            self._tracer, self._sensitivity = Tracer(source, self._tracer.lower), None
            function = self._traced() if sizes is None else self._build(sizes)
            more = [x for x in self._escalation.splits if x not in plan.splits]
            if not more or len(plan.splits) >= _MOST_SPLITS:
                break
            plan.splits += more[: _MOST_SPLITS - len(plan.splits)]
        self._escalation.warn(None)
        return function

    @property
    def _escalation(self) -> Escalation:
        return Escalation(self._declaration, self.variants, self.broken_by)

    def _traced(self, may_stop: bool = False) -> Function:
        *stand_ins, example = _trace_sizes(self._declaration, self.source.can_retrace)
        for sizes in stand_ins:
            try:
                self._tracer.export(sizes, {})
            except RushlightError:
                continue
            try:
                return self._build(sizes, may_stop)
            except ShapeError:
                continue
        return self._build(example, may_stop)

    def _build(self, sizes: Sizes, may_stop: bool = False) -> Function:
        declaration = self._declaration
        general, larger = self._tracer.general(sizes)
        if may_stop:
            is_cut = Escalation(declaration, [general], general.leaves_out).has_branches
            if larger or (is_cut and general.sizes == declaration.examples):
                raise Shortcut(larger or general.sizes)
        self.variants = _, *special = self._tracer.variants(general)
        if self._sensitivity is None and isinstance(source := self.source, ModuleSource):
            self._sensitivity = probe(source, self._tracer.lower, general)
            if self._sensitivity.to_contiguity:  # it may then differ where a size is 1
                source.guards_strides = True
                self._tracer = Tracer(source, self._tracer.lower)
                return self._build(sizes)
        sensitivity = self._sensitivity or Sensitivity()
        sees_strides = sensitivity.to_contiguity or any(
            x.imported.sees_strides or x.export.record.has_read_strides for x in self.variants
        )
        self._compiled = [_CompiledVariant(general)]
        for variant in special:
            compiled = self._compiled_for(variant.fixed)
            if self._is_instance(variant, compiled.variant):
                compiled.instances.append(variant)
            else:
                self._compiled.insert(0, _CompiledVariant(variant))
        own = [self._widened(Facts(), g.condition, general) for g in general.requirements]
        stated = len(general.imported.graph.facts.constraints)
        for compiled in self._compiled:
            self._require_guards(compiled)
        if (broken := self.broken_by(declaration.examples)) is not None:
            raise ShapeError(declaration.refusal(broken, declaration.examples))
        added = (c.condition for c in general.imported.graph.facts.constraints[stated:])
        others = [str(_match(compiled.variant.fixed)) for compiled in self._compiled[-2::-1]]
        graph, _, result, output_names, *_ = general.imported
        conditions, ordered = [*own, *added], sensitivity.to_order
        signature = describe(
            declaration, graph, result, output_names, conditions, others, ordered, sees_strides
        )
        return Function(self.name, signature, tuple(self._case(x.variant) for x in self._compiled))

    def _case(self, variant: Variant) -> Case:
        tests = (self._declaration.test_for(*entry) for entry in variant.fixed.items())
        inputs = zip(self._declaration.ports, variant.imported.graph.inputs, strict=True)
        declared = tuple(stored_shape(port, node) for port, node in inputs)
        return Case(variant.imported.graph, declared, tuple(test for test in tests if test))

    def _compiled_for(self, sizes: Sizes) -> _CompiledVariant:
        return next(x for x in self._compiled if x.variant.fixed.items() <= sizes.items())

    def broken_by(self, sizes: Sizes) -> Constraint | None:
        """The first constraint by which the compiled method refuses these sizes."""
        value = expr.Substitution(sizes)
        constraints = self._compiled_for(sizes).variant.imported.graph.facts.constraints
        return next((c for c in constraints if value(c.condition) is False), None)

    @property
    def size_space(self) -> SizeSpace:
        general, *special = self.variants
        return SizeSpace(
            self._declaration,
            general.sizes,
            general.facts,
            [*(variant.sizes for variant in special), *general.side_sizes],
            lambda sizes: self.broken_by(sizes) is None,
        )

    @property
    def written(self) -> set[str]:
        """The paths of the model's tensors that it changes."""
        return {path for x in self._compiled for path in written_paths(x.variant.imported.graph)}

    @property
    def paths(self) -> set[str]:
        return {path for compiled in self._compiled for path in compiled.variant.imported.paths}

    def _is_instance(self, variant: Variant, general: Variant) -> bool:
        """Whether `general`'s graph, at the variant's sizes, is the variant's."""
        if not all(variant.facts.proves(guard.condition) for guard in general.requirements):
            return False
        try:
            instance = self._tracer.lower(general.export, variant.sizes, variant.fixed).graph
        except RushlightError:
            return False
        return canonical_form(instance) == canonical_form(variant.imported.graph)

    def _require_guards(self, compiled: _CompiledVariant) -> None:
        """Each size must meet the guards of the most specific variant that it matches."""
        facts = compiled.variant.imported.graph.facts
        for guard in compiled.variant.imported.guards:
            for part in parts(facts, guard.condition):
                facts.require(self._widened(facts, part, compiled.variant), guard.site)
        for special in compiled.instances:
            elsewhere, there = expr.negate(_match(special.fixed)), facts.fork()
            try:
                there.assume(_match(special.fixed))
            except ShapeError:
                continue  # the compiled variant's own constraints refuse those sizes already
            for guard in (*special.requirements, *special.imported.guards):
                for part in parts(there, guard.condition):
                    condition = there.simplify(self._widened(there, part, special))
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
        distinct = move(distinct, symbol, chain(unused, [2]), lambda x: not declaration.allows(x))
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
