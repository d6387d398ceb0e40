"""Compares a compiled model with the oracle that its frontend gave."""
