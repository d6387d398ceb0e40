"""Loading and calling compiled models, with NumPy as the only dependency."""

from rushlight.runtime.model import Model, load

__all__ = ["Model", "load"]
