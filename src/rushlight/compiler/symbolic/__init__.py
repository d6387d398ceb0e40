"""Sizes that are known only at run time: expressions, constraints and the prover."""

from rushlight.compiler.symbolic.dag import Op, walk
from rushlight.compiler.symbolic.expr import Condition, Expr, Kind, Scalar, Size
from rushlight.compiler.symbolic.facts import Constraint, Facts, Truth, UndecidedError, is_fresh
from rushlight.compiler.symbolic.interval import Interval
