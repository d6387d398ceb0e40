"""The typed SSA graph: nodes, operators, and the tools that read it."""
