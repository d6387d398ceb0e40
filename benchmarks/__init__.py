"""Rushlight measured beside its peers. Start with `python -m benchmarks --help`."""
