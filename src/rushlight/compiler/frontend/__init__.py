"""From PyTorch to the graph. No other part of the compiler imports PyTorch."""

from rushlight.compiler.frontend.tracing import trace

__all__ = ["trace"]
