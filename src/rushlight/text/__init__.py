"""Text in and out of compiled models. It needs the `text` extra, and never PyTorch."""

from rushlight.text.generation import generate

__all__ = ["generate"]
