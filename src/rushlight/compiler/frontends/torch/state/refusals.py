"""Says why a model's state cannot be compiled, and what to do about it."""

from collections.abc import Sequence

from rushlight.compiler.frontends.torch.capture.guards import Guard
from rushlight.errors import CompileError


def not_a_tensor(name: str) -> CompileError:
    return CompileError(
        f"A call changes {name}, which is a part of the model's state, in a way that its tensors "
        "do not show. A compiled model keeps only tensors and None between calls, each of one "
        "element type. Read a length from a tensor's shape, hold a number or a flag in a buffer, "
        "and reset the state to what it starts as."
    )


def endless(name: str) -> CompileError:
    return CompileError(
        f"A call changes {name}, which gains tensors or dimensions with each call, and a later "
        "call reads them. A compiled model keeps a fixed number of tensors. Join each new tensor "
        "to the earlier ones with torch.cat, and keep the result."
    )


def set_on_some_paths(name: str, cause: CompileError) -> CompileError:
    _, _, places = str(cause).partition("\n")
    return CompileError(
        f"A call leaves {name} as None on one side of a branch and as a tensor on the other, or "
        "with two ranks. Leave a tensor of one rank on both, such as x[:, :0] for an empty one."
        f"\n{places}".rstrip()
    )


def several_types(name: str, types: Sequence[str]) -> CompileError:
    return CompileError(
        f"The model's state {name} is {' in one call and '.join(types)} in another, but a "
        "compiled model keeps it in one type. Give it the same type from the start."
    )


def shared(name: str, other: str) -> CompileError:
    return CompileError(
        f"The model's state {name} shares memory with {other} between calls, and the model writes "
        f"to one of them in place. Assign a clone() to {name}."
    )


def fixed_length(name: str, axis: int, size: int, guards: Sequence[Guard]) -> CompileError:
    site = f"\n  Required by {guards[-1].site}.{guards[-1].quotation}" if guards else ""
    return CompileError(
        f"{name}.shape[{axis}] grows with each call, but the model fixes it at {size}.{site}\n"
        "Keep that size symbolic there, as x.shape[0] and torch.arange(n) do."
    )


def other_results(method: str, name: str) -> CompileError:
    return CompileError(
        f"What {method} returns depends on whether {name} is set, but a compiled method returns "
        "the same number of tensors in every call, each of one rank and element type. Return an "
        "empty tensor where there is no result yet."
    )


def name_taken(name: str) -> CompileError:
    return CompileError(
        f"The model's state {name} has the name of another tensor in another method's module. "
        "Rename one of them, or compile methods of one module that holds both."
    )
