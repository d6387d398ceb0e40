"""From the graph to a Core ML package. Only `package` imports coremltools."""

from rushlight.coreml.export import export_coreml

__all__ = ["export_coreml"]
