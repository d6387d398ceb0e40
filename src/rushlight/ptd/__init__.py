"""Weight files in ExecuTorch's FlatTensor format (`.ptd`): mapped to read, streamed to write."""

from rushlight.format.flat_tensor.layout import Layout
from rushlight.ptd.file import File, open
from rushlight.ptd.store import Store, save

__all__ = ["File", "Layout", "Store", "open", "save"]
