"""Compile a PyTorch model, dynamic shapes included, into one file that runs without PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

from rushlight.errors import (
    CompileError,
    FormatError,
    InputError,
    RunError,
    RushlightError,
    ShapeError,
)
from rushlight.runtime import Model, load

if TYPE_CHECKING:
    from rushlight import ptd as ptd
    from rushlight.compiler import Method as Method
    from rushlight.compiler import Program as Program
    from rushlight.compiler import compile as compile

__version__ = "0.1.0"

# The lazy names are left out, so that `from rushlight import *` works in the base install.
__all__ = [
    "CompileError",
    "FormatError",
    "InputError",
    "Model",
    "RunError",
    "RushlightError",
    "ShapeError",
    "__version__",
    "load",
]

_COMPILER_NAMES = ("compile", "Method", "Program")
_SUBMODULES = ("nn", "ptd")
_COMPILE_EXTRA = (
    *("torch", "llvmlite", "elftools", "ml_dtypes"),
    *("blake3", "platformdirs", "filelock", "safetensors"),
)


def __getattr__(name: str) -> Any:
    """Import the compiler and the submodules on first use, so that running needs none of them."""
    if name not in _COMPILER_NAMES + _SUBMODULES:
        raise AttributeError(f"module 'rushlight' has no attribute {name!r}")
    try:
        if name in _SUBMODULES:
            return importlib.import_module(f"rushlight.{name}")
        return getattr(importlib.import_module("rushlight.compiler"), name)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _COMPILE_EXTRA:
            raise
        raise ModuleNotFoundError(
            f"rushlight.{name} needs {package}, which is not installed. "
            "Install the `compile` extra: pip install 'rushlight[compile]'",
            name=package,
        ) from error
