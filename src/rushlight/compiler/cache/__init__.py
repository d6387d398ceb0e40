"""Keeps programs and kernels between compiles."""
