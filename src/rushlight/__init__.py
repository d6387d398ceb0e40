"""Compile a PyTorch model, dynamic shapes included, into one file that runs without PyTorch."""

import importlib.util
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

_COMPILE_EXTRA = (
    *("torch", "llvmlite", "elftools", "ml_dtypes"),
    *("blake3", "platformdirs", "filelock", "safetensors"),
)
# Each lazy name, with the packages that it needs beyond the base install.
_SUBMODULES = {"ptd": (), "nn": ("torch",)}
_COMPILER_NAMES = dict.fromkeys(("compile", "Method", "Program"), _COMPILE_EXTRA)


def __getattr__(name: str) -> Any:
    """Import the compiler and the submodules on first use, so that running needs none of them."""
    packages = _SUBMODULES.get(name, _COMPILER_NAMES.get(name))
    if packages is None:
        raise AttributeError(f"module 'rushlight' has no attribute {name!r}")
    if missing := [package for package in packages if importlib.util.find_spec(package) is None]:
        raise ModuleNotFoundError(
            f"rushlight.{name} needs packages that are not installed: {', '.join(missing)}. "
            "Install the `compile` extra: pip install 'rushlight[compile]'",
            name=missing[0],
        )
    if name in _SUBMODULES:
        return importlib.import_module(f"rushlight.{name}")
    return getattr(importlib.import_module("rushlight.compiler"), name)
