"""Sizes that are known only at run time: expressions, constraints and the prover."""
