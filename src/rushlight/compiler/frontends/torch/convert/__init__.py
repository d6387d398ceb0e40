"""Traces the branches, loops and built-ins of Python code that a plain trace cannot follow."""
