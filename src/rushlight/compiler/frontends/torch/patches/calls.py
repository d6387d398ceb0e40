"""Chooses what a trace calls in place of one of PyTorch's functions."""

from typing import Any

from rushlight.compiler.frontends.torch.patches import constructors, packed_sequences, sparse, twins


def override(original: Any) -> Any:
    def choose(mode: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        ours = sparse.replacement(function, args)
        if ours is function:
            ours = packed_sequences.replacement(
                constructors.replacement(function, args, kwargs), args
            )
        if ours is function:
            ours = twins.replacement(mode, function, args, kwargs)
        return original(mode, function, args, kwargs) if ours is function else (ours, args, kwargs)

    return choose
