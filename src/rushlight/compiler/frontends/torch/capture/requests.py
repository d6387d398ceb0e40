"""Reads the arguments of `compile` into a source for each method."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from rushlight.compiler.frontends.torch import internals
from rushlight.compiler.frontends.torch.capture.dynamic_shapes import read_dynamic_shapes
from rushlight.compiler.frontends.torch.capture.module_source import ModuleSource
from rushlight.compiler.frontends.torch.capture.program_source import ProgramSource, load_program
from rushlight.compiler.frontends.torch.capture.script_source import ScriptSource, script_forward
from rushlight.compiler.frontends.torch.capture.source import Source
from rushlight.compiler.frontends.torch.tensors import PYTORCH
from rushlight.compiler.method import LimitedMethod, Method
from rushlight.compiler.signature.declaration import Declaration
from rushlight.compiler.signature.interface import as_arguments, bind
from rushlight.compiler.signature.shape_syntax import read_shapes, read_where
from rushlight.compiler.site import Site
from rushlight.errors import InputError

_SOURCES = "an nn.Module, an ExportedProgram, the path of a .pt2 file, or a dict of methods"


def sources_of(request: Method) -> dict[str, Source]:
    """`request` holds the arguments of `compile`."""
    methods: Any = request.module
    if isinstance(methods, Method):
        methods = {"forward": methods}
    if not isinstance(methods, Mapping):
        return {"forward": _source(request)}
    given = (request.kwargs, request.shapes, request.dynamic_shapes)
    if len(request.args) or request.where or any(value is not None for value in given):
        raise InputError(
            "With several methods, each takes its own example inputs and shapes, as in "
            '{"encode": rushlight.Method(module, args, shapes=...)}.'
        )
    if not methods:
        raise InputError("The dict of methods is empty.")
    sources = {}
    for name, method in methods.items():
        if not isinstance(name, str) or not name or not name.isprintable():
            raise InputError(f"A method is named {name!r}, but its name must be a string.")
        if isinstance(method, torch.nn.Module):
            raise InputError(
                f"The method {name} is a module, which needs example inputs: pass "
                "rushlight.Method(module, args)."
            )
        sources[name] = _source(method if isinstance(method, Method) else Method(method))
    return sources


def _source(method: Method) -> Source:
    if method.shapes is not None and method.dynamic_shapes is not None:
        raise InputError("shapes and dynamic_shapes say the same thing, so pass only one of them.")
    model, example = method.module, as_arguments(method.args, method.kwargs, PYTORCH)
    if isinstance(model, str) and model.startswith("hf:"):
        raise InputError(f"{model} brings its own methods, so pass it alone as the source.")
    if isinstance(model, str | os.PathLike):
        model = load_program(model)
    source: Source
    if isinstance(model, ExportedProgram):
        if method.dynamic_shapes is not None:
            raise InputError(
                "An exported program has its dynamic dimensions already, so dynamic_shapes does "
                "not apply. Name them with `shapes`."
            )
        source = ProgramSource(model, example, method.shapes, method.where)
    else:
        source = _module_source(method, *example)
    source.declaration.check(source.declaration.examples)
    return source


def _module_source(method: Method, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Source:
    function = method.module
    if isinstance(function, torch.nn.Module):
        module = function = internals.uncompiled(function)
        is_script = isinstance(module, torch.jit.ScriptModule)
        forward = script_forward(module) if is_script else module.forward
    elif inspect.ismethod(function) and isinstance(function.__self__, torch.nn.Module):
        module, forward = function.__self__, function
    else:
        raise InputError(f"The source is a {type(function).__name__}, but must be {_SOURCES}.")
    declaration = Declaration(bind(forward, args, kwargs, PYTORCH))
    if method.shapes is not None:
        read_shapes(declaration, method.shapes)
    if method.dynamic_shapes is not None:
        read_dynamic_shapes(declaration, forward, method.dynamic_shapes)
    declaration.finish()
    for condition, reason in method.limits.items() if isinstance(method, LimitedMethod) else ():
        read_where(declaration, condition, Site(reason))
    read_where(declaration, method.where)
    if isinstance(function, torch.jit.ScriptModule):
        return ScriptSource(function, declaration)
    source = ModuleSource(module, function, declaration)
    source.is_ours = isinstance(method, LimitedMethod)
    return source
