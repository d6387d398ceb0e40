"""The compiler. Its public names are imported on first use, since `compile` brings in PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rushlight.compiler.driver import compile as compile
    from rushlight.compiler.method import Method as Method
    from rushlight.compiler.program import Program as Program

_MODULES = {"compile": "driver", "Method": "method", "Program": "program"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
