"""PyTorch operators that run eagerly, export, and compile to kernels of their own."""

from rushlight.nn.sparse import sparse_attention

__all__ = ["sparse_attention"]
