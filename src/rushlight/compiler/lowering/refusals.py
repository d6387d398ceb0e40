"""Says why an operator is refused, and collects all of a model's refusals into one error."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rushlight.compiler.site import Site
from rushlight.errors import CompileError

_PLACES_SHOWN = 3
_KINDS = {
    "sparse tensors are not supported": r".*sparse.*|_?to_dense|hspmm|sspaddmm",
    "of the matrix factorisations, LDL and general eigenvalues are not supported": (
        r"_?linalg_(eig|eigvals|ldl_.*)"
    ),
    "gradients are not supported": r".*_backward(_.*)?",
}
RANDOM = "this way of drawing random numbers is not supported"
TRAINING = "the module is in training mode, so call model.eval() first"


def refusal(name: str) -> str | None:
    """Why an operator is refused, by its name without namespace or overload."""
    return next((reason for reason, names in _KINDS.items() if re.fullmatch(names, name)), None)


def is_training(name: str, arguments: Mapping[str, Any]) -> bool:
    """Whether an operator is called as a module in training mode calls it."""
    flag = arguments.get("train", arguments.get("training", arguments.get("use_input_stats")))
    if "dropout_p" in arguments:
        return bool(arguments["dropout_p"])
    if "running_mean" in arguments:
        return bool(flag) and arguments["running_mean"] is not None
    rate = arguments.get("p", arguments.get("dropout", name.startswith("rrelu")))
    return bool(flag) and bool(rate) and arguments.get("num_layers") != 1


class Refusals:
    def __init__(self) -> None:
        self._sites: dict[tuple[str, str], dict[tuple[str, int], Site]] = {}

    def __bool__(self) -> bool:
        return bool(self._sites)

    def add(self, site: Site, reason: str) -> None:
        places = self._sites.setdefault((site.operator, reason.rstrip(".")), {})
        places.setdefault((site.file, site.line), site)

    def lines(self) -> list[str]:
        lines = []
        for (operator, reason), places in self._sites.items():
            lines.append(f"  {operator}: {reason}.")
            known = [replace(site, operator="") for site in places.values() if site.file]
            lines += (f"    at {site}" for site in known[:_PLACES_SHOWN])
            if len(known) > _PLACES_SHOWN:
                lines.append(f"    and at {len(known) - _PLACES_SHOWN} more lines")
        return lines

    def error(self) -> CompileError:
        lines = self.lines()
        count = len({operator for operator, _ in self._sites})
        operators = "an operator" if count == 1 else f"{count} operators"
        if all(reason == TRAINING for _, reason in self._sites):
            head = (
                "The module is in training mode. Call model.eval() before compiling or exporting."
            )
            return CompileError("\n".join([head, *lines]))
        lines.append(
            "Replace what is listed, or wrap it with torch.library.custom_op and supply it at load."
        )
        return CompileError(
            "\n".join([f"The model uses {operators} that cannot be compiled:", *lines])
        )
