"""A backend for transformers' mixtures of experts that runs every expert on every token.

Its own backends need sizes that come from data, or an operator that only PyTorch has. This one
takes as long as a dense model of all the experts would.
"""

from typing import Any

import torch
from transformers.integrations.moe import ExpertsInterface

NAME = "rushlight"


def _project(experts: Any, name: str, x: torch.Tensor) -> torch.Tensor:
    """To `[experts, tokens, outputs]`."""
    weight = getattr(experts, name)
    result: torch.Tensor = x @ (weight if experts.is_transposed else weight.transpose(1, 2))
    return result + getattr(experts, f"{name}_bias")[:, None] if experts.has_bias else result


def _mix(
    experts: Any,
    hidden_states: torch.Tensor,
    top_k_index: torch.Tensor,
    top_k_weights: torch.Tensor,
) -> torch.Tensor:
    if experts.has_gate:
        inner = experts._apply_gate(_project(experts, "gate_up_proj", hidden_states[None]))
    else:
        inner = experts.act_fn(_project(experts, "up_proj", hidden_states[None]))
    tokens = torch.arange(hidden_states.shape[0])[:, None]
    chosen = _project(experts, "down_proj", inner)[top_k_index, tokens]
    if experts.has_post_expert_norm:
        rows = experts._apply_post_expert_norm(chosen.flatten(0, 1), top_k_index.flatten())
        chosen = rows.view_as(chosen)
    return (chosen * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)


ExpertsInterface.register(NAME, _mix)
