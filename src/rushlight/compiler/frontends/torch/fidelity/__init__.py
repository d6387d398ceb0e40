"""Refuses a model whose Python code does something that its trace misses."""
