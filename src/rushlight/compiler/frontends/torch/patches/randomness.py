"""Lets every sampler be traced, and refuses a model that seeds or rewinds PyTorch's generator.

The numbers of such a model repeat where those of the compiled one would not, and no trace shows it.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import torch

from rushlight.compiler.frontends.torch import internals, sites
from rushlight.compiler.site import NOWHERE
from rushlight.errors import CompileError


class SeedingError(CompileError):
    """The model seeds the global generator, so the compiler must not call it again."""


def shape_of_sample(*tensors: torch.Tensor, generator: object = None) -> torch.Tensor:
    given = (x for x in tensors if torch.is_tensor(x))
    return tensors[0].new_empty(torch.broadcast_shapes(*(x.shape for x in given)))


@contextmanager
def meta_kernel(packet: Any, overload: str, replace: Callable[[Any], Any]) -> Iterator[None]:
    """Gives an operator that lacks one a kernel for tensors with no data, in every thread."""
    operator = getattr(packet, overload)
    with torch.library._scoped_library("aten", "IMPL") as library:
        if not internals.has_kernel(operator, "Meta"):
            library.impl(operator, replace(operator), "Meta")
        yield


def without_keyword(qualified_name: Callable[[Any], str]) -> Callable[[Any], str]:
    def name(function: Any) -> str:
        text = qualified_name(function)
        return f"getattr({text.removesuffix('.from')}, 'from')" if text.endswith(".from") else text

    return name


def _places() -> list[sites.Place]:
    """Those of the stack, innermost first."""
    places, frame = [], sys._getframe().f_back
    while frame is not None:
        places.append((frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return places


def refuse(*_: object, **__: object) -> NoReturn:
    place = sites.innermost(reversed(_places()))
    raise SeedingError(
        f"The model seeds or rewinds PyTorch's random generator in {sites.site_at(place)}, which "
        f"a compiled model cannot follow.{sites.quotation(place)}\nRemove that, and call seed() on "
        "the loaded model. Or keep numbers that must never change in a buffer."
    )


def ignore_dynamo(state: object) -> None:
    """Stands for `torch.random.set_rng_state`, which Dynamo calls after it traces a branch."""
    caller = sys._getframe(2).f_code.co_filename  # past the function that chooses by thread
    if sites.is_users(caller):
        refuse()


def inspect_function(frame: FrameType) -> None:
    """The generator's own methods cannot be patched, so a function that names them is refused."""
    names = set(frame.f_code.co_names)
    if "default_generator" in names and names & {"manual_seed", "set_state"}:
        refuse()


def refuse_generators(program: torch.export.ExportedProgram, prefix: str) -> None:
    """A trace has each `torch.Generator` that the model passes to an operator as a constant."""
    names = program.graph_signature.inputs_to_lifted_custom_objs
    for node in program.graph.find_nodes(op="placeholder"):
        if isinstance(program.constants.get(names.get(node.name, "")), torch.Generator):
            site = sites.site_of(next(iter(node.users), node), prefix, NOWHERE)
            raise CompileError(
                f"The model draws from a torch.Generator at {site}, which a compiled model cannot "
                "follow. Leave out generator=, and call seed() on the loaded model."
            )
