"""Tells dropout that is meant to run from dropout in a module that was left in training mode."""

import torch

from rushlight.compiler.frontends.torch import internals

_MARK = "rushlight_left_in_training"


def mark(program: torch.export.ExportedProgram, root: torch.nn.Module, prefix: str) -> None:
    """Notes on each random operator whether its module, and the one around that, are training.

    A layer that trains within a module that does not was switched on by hand, as for Monte Carlo
    dropout. `prefix` starts the path of each module in the program.
    """
    graphs = (
        x.graph for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)
    )
    modules = dict(root.named_modules(prefix=prefix.rstrip("."), remove_duplicate=False))
    for node in (node for graph in graphs for node in graph.nodes):
        if (
            internals.is_operator(node.target)
            and torch.Tag.nondeterministic_seeded in node.target.tags
        ):
            paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            callers = dict.fromkeys([root, *(modules[path] for path in paths if path in modules)])
            node.meta[_MARK] = all(module.training for module in list(callers)[-2:])


def is_mistake(node: torch.fx.Node) -> bool:
    """Of an operator that is called as in training. Only a random one can be meant so.

    A program that the user exported does not say which modules were training. But PyTorch's own
    layers only ever pass their mode on, and so does a line that reads `.training`.
    """
    if torch.Tag.nondeterministic_seeded not in node.target.tags:  # type: ignore[union-attr]
        return True
    if _MARK in node.meta:
        return bool(node.meta[_MARK])
    kinds = [str(kind) for _, kind in (node.meta.get("nn_module_stack") or {}).values()]
    in_layer = bool(kinds) and kinds[-1].startswith("torch.nn.")
    return in_layer or ".training" in (node.meta.get("stack_trace") or "")
