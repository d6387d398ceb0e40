"""Turns the FX graph of an exported program into one of ours."""
