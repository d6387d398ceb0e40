from rushlight.compiler.symbolic import Facts, expr


def test_bound_that_every_int64_meets_is_no_constraint():
    facts, size = Facts(), expr.symbol("size")
    facts.require(expr.at_most((size - 1) // 2 * 2, 2**63 - 1))
    assert not facts.constraints
    facts.require(expr.at_most(size, 2**62))
    assert len(facts.constraints) == 1
