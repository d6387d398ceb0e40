"""The simplifier and the prover, held to z3 on seeded random expressions and assumptions."""

import itertools
import random

import pytest
import z3

from rushlight.compiler.symbolic import Expr, Facts, Op, Truth, expr
from rushlight.compiler.symbolic.interval import UNBOUNDED
from rushlight.compiler.symbolic.parser import parse
from rushlight.errors import ShapeError

a, b, c = SYMBOLS = (expr.symbol("a"), expr.symbol("b"), expr.symbol("c", UNBOUNDED))
NAMES = {symbol.name: symbol for symbol in SYMBOLS}


def read(text):
    return parse(text, lambda node: NAMES.get(getattr(node, "id", None)))


def random_size(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([*SYMBOLS, a, b, rng.randint(-3, 8)])
    x, y = random_size(rng, depth - 1), random_size(rng, depth - 1)
    k = rng.choice([2, 3, 4, 8, -2])
    divisor = rng.choice([k, k, k, b + 1, 2 * a + 2])
    choices = [x + y, x + y, x - y, x * k, x * rng.choice([a, b]), x // divisor, x % divisor]
    return rng.choice([*choices, expr.minimum(x, y), expr.maximum(x, y)])


def random_condition(rng, depth):
    x, y = random_size(rng, depth), random_size(rng, depth - 1)
    multiple = expr.equal(rng.choice([a, b, x]) % rng.choice([2, 4]), 0)
    return rng.choice(
        [expr.at_most(x, y), expr.less(y, x), expr.equal(x, y), expr.unequal(x, y), multiple]
    )


def to_z3(value):
    def floor_divide(x, y):
        return z3.If(y > 0, x / y, -x / -y)

    rules = {
        Op.ADD: lambda x, y: x + y,
        Op.MULTIPLY: lambda x, y: x * y,
        Op.FLOOR_DIVIDE: floor_divide,
        Op.MODULO: lambda x, y: x - y * floor_divide(x, y),
        Op.MINIMUM: lambda x, y: z3.If(x < y, x, y),
        Op.MAXIMUM: lambda x, y: z3.If(x < y, y, x),
        Op.EQUAL: lambda x, y: x == y,
        Op.AT_MOST: lambda x, y: x <= y,
        Op.NOT: z3.Not,
        Op.AND: z3.And,
        Op.OR: z3.Or,
    }
    if not isinstance(value, Expr):
        return z3.BoolVal(value) if isinstance(value, bool) else z3.IntVal(value)
    return z3.Int(value.name) if value.op is Op.SYMBOL else rules[value.op](*map(to_z3, value.args))


def counterexample(*conditions):
    solver = z3.Solver()
    solver.set("rlimit", 200_000)
    solver.add(z3.Int("a") >= 0, z3.Int("b") >= 0, *conditions)
    return solver.model() if solver.check() == z3.sat else None


def random_facts(rng):
    """Facts, and the conditions behind them. None if they were found to contradict each other."""
    facts, assumed = Facts(), []
    for symbol in SYMBOLS:
        facts.declare(symbol)
    for _ in range(rng.randint(0, 3)):
        assumed.append(random_condition(rng, rng.choice([1, 1, 2])))
        try:
            facts.require(assumed[-1])
        except ShapeError:
            assert counterexample(*map(to_z3, assumed)) is None, assumed
            return None, assumed
    return facts, assumed


@pytest.mark.parametrize("seed", range(6))
def test_simplifying_keeps_the_value_wherever_the_assumptions_hold(seed):
    rng = random.Random(seed)
    for _ in range(50):
        facts, assumed = random_facts(rng)
        for value in (random_size(rng, 3), random_condition(rng, 2)) if facts else ():
            simple = facts.simplify(value)
            differs = to_z3(value) != to_z3(simple)
            assert counterexample(*map(to_z3, assumed), differs) is None, (assumed, value, simple)


@pytest.mark.parametrize("seed", range(6))
def test_the_recorded_constraints_say_exactly_what_was_required(seed):
    rng = random.Random(100 + seed)
    for _ in range(60):
        facts, assumed = random_facts(rng)
        if facts:
            recorded = z3.And(*(to_z3(constraint.condition) for constraint in facts.constraints))
            assert counterexample(recorded != z3.And(*map(to_z3, assumed))) is None, assumed


def test_bounds_and_printed_text_agree_with_python():
    rng = random.Random(7)
    for _ in range(300):
        size = random_size(rng, 3)
        low, high = Facts().bounds(size)
        reread = read(str(size))
        for point in itertools.product([0, 1, 7], [0, 2, 33], [-9, 0, 4]):
            values = dict(zip(SYMBOLS, point, strict=True))
            assert low <= expr.substitute(size, values) == expr.substitute(reread, values) <= high


@pytest.mark.parametrize(
    ("assumed", "claim"),
    [
        ([], "(a*b*384) // (a*b*32) == 12"),
        ([], "a // 2 <= a"),
        ([], "min(a, 7) - min(a, 2) >= 0"),
        ([], "((a - 1) // 2) // 2 == (a - 1) // 4"),
        (["a <= 512"], "min(a, 512) == a"),
        (["a % 32 == 0"], "((a - 1) // 2 + 1) * 2 == a"),
        (["a == b + 1"], "a >= 1"),
        (["a == 4*b"], "a % 2 == 0"),
        (["min(a, 512) == a"], "a < 513"),
        (["a == 2*((a + 1) // 2)"], "a % 2 == 0"),
        (["a*b != 0"], "a*b >= b"),
        (["c >= 0", "c < b"], "(a*b + c) // b == a"),
    ],
)
def test_the_prover_finds_what_shape_rules_need(assumed, claim):
    facts = Facts()
    for text in assumed:
        facts.require(read(text))
    assert facts.prove(read(claim)) is Truth.YES


def test_deep_expressions_need_no_recursion():
    symbols = [expr.symbol(f"n{i}") for i in range(5000)]
    total = sum(symbols)
    facts = Facts()
    assert facts.proves(expr.at_most(0, total))
    assert expr.substitute(facts.simplify(total), dict.fromkeys(symbols, 2)) == 10_000
