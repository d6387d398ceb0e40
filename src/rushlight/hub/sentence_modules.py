"""The pooling, dense layers and normalisation that a sentence-transformers repository lists."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from rushlight.errors import CompileError, FormatError
from rushlight.hub.checkpoint import reading
from rushlight.hub.repository import Repository


def _weighted_sum(states: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    return (states * weights).sum(1), weights.sum(1).clamp(min=1e-9)


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    total, count = _weighted_sum(states, weights)
    return total / count


def _sum_over_root(states: Tensor, mask: Tensor) -> Tensor:
    total, count = _weighted_sum(states, mask)
    return total / count.sqrt()


def _token(states: Tensor, mask: Tensor, place: Tensor | int) -> Tensor:
    """The state at a place, counted from 1 among the tokens that are not padding."""
    return (states * mask * (mask.cumsum(1) == place)).sum(1)


# From states [batch, seq, width] and a mask [batch, seq, 1], which may pad on either side.
_POOLS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: _token(states, mask, 1),
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": _sum_over_root,
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _token(states, mask, mask.sum(1, keepdim=True)),
}
_ACTIVATIONS = {
    kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.Sigmoid, nn.SiLU)
}
# The settings that are compiled only at these values. Most others say nothing of the numbers.
_FIXED = {
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
    "use_residual": False,
}


class _Normalize(nn.Module):
    def forward(self, embedding: Tensor) -> Tensor:
        return nn.functional.normalize(embedding, dim=-1)


class SentenceHead(nn.Module):
    def __init__(self, modes: Sequence[str], layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.modes, self.layers = modes, nn.Sequential(*layers)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Any:
        mask = attention_mask.unsqueeze(-1).to(states.dtype)
        return self.layers(torch.cat([_POOLS[mode](states, mask) for mode in self.modes], -1))


class SentenceModules:
    """What `modules.json` says. Most repositories have none.

    Attributes:
        folder: Of the transformer, within the repository: empty, or ending in a slash.
        head: What follows the transformer, if anything does.
        prefix: The default prompt.
    """

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self.folder, self.prefix, self.lowercase = "", "", False
        self.head: SentenceHead | None = None
        self.max_tokens: int | None = None
        if entries := repository.json("modules.json", list):
            try:
                self._read([(_kind(entry["type"]), _folder(entry["path"])) for entry in entries])
            except (AttributeError, LookupError, TypeError) as error:
                raise FormatError(
                    f"The sentence-transformers settings of {repository.name} are not valid: "
                    f"{error!r}."
                ) from error

    def _read(self, modules: list[tuple[str, str]]) -> None:
        for place, (kind, _) in enumerate(modules):
            if kind not in {0: ["Transformer"], 1: ["Pooling"]}.get(place, ["Dense", "Normalize"]):
                raise self._unsupported(f"has {kind} as its module {place}")
        (_, self.folder), *rest = modules
        settings = self._repository.json(f"{self.folder}sentence_bert_config.json") or {}
        self.max_tokens = settings.get("max_seq_length")
        self.lowercase = bool(settings.get("do_lower_case"))
        if not rest:
            return
        (_, pooling_folder), *layers = rest
        pooling = self._repository.required_json(f"{pooling_folder}config.json")
        self.head = SentenceHead(self._modes(pooling), [self._layer(*each) for each in layers])
        prompts = self._repository.json("config_sentence_transformers.json") or {}
        if (default := prompts.get("default_prompt_name")) is not None:
            self.prefix = prompts["prompts"][default]
        if self.prefix and not pooling.get("include_prompt", True):
            raise self._unsupported("leaves its default prompt out of the pooling")

    def _modes(self, settings: dict[str, Any]) -> list[str]:
        modes = settings.get("pooling_mode")
        if modes is None:  # Older files have a flag for each, as in `pooling_mode_max_tokens`.
            flags = [key for key, on in settings.items() if on and key.startswith("pooling_mode_")]
            names = [flag.removeprefix("pooling_mode_") for flag in flags]
            chosen = {name if name in _POOLS else name.rpartition("_")[0] for name in names}
            modes = [*(mode for mode in _POOLS if mode in chosen), *sorted(chosen - _POOLS.keys())]
        modes = [modes] if isinstance(modes, str) else list(modes) or ["mean"]
        if unknown := [mode for mode in modes if mode not in _POOLS]:
            raise self._unsupported(f"has the pooling mode {unknown[0]!r}")
        return modes

    def _layer(self, kind: str, folder: str) -> nn.Module:
        read = self._repository.required_json if kind == "Dense" else self._repository.json
        settings = (read(f"{folder}config.json") if folder else None) or {}
        for key, value in _FIXED.items():
            if settings.get(key) not in (value, None):
                raise self._unsupported(f"has a {kind} module whose {key} is {settings[key]!r}")
        return self._dense(folder, settings) if kind == "Dense" else _Normalize()

    def _dense(self, folder: str, settings: dict[str, Any]) -> nn.Module:
        activation = settings.get("activation_function", "torch.nn.Tanh")
        name = activation.rpartition(".")[2]
        if not activation.startswith("torch.nn.") or name not in _ACTIVATIONS:
            raise self._unsupported(f"has a Dense module with the activation {activation}")
        sizes = settings["in_features"], settings["out_features"]
        linear = nn.Linear(*sizes, bias=settings.get("bias", True), dtype=torch.float32)
        with reading(f"The weights in {folder} of {self._repository.name}"):
            nn.ModuleDict({"linear": linear}).load_state_dict(self._tensors(folder))
        return nn.Sequential(linear, _ACTIVATIONS[name]()).requires_grad_(False)

    def _tensors(self, folder: str) -> Any:
        if path := self._repository.file(f"{folder}model.safetensors"):
            return safetensors.torch.load_file(path)
        if path := self._repository.file(f"{folder}pytorch_model.bin"):
            return torch.load(path, map_location="cpu", weights_only=True)
        raise FileNotFoundError("there is no model.safetensors or pytorch_model.bin")

    def _unsupported(self, problem: str) -> CompileError:
        return CompileError(
            f"{self._repository.name} {problem}. Of sentence-transformers, Rushlight compiles a "
            "Transformer, then Pooling, then any Dense and Normalize modules. For others, load the "
            "model yourself and pass the module to rushlight.compile."
        )


def _kind(class_path: str) -> str:
    """The package has moved its classes between versions. Another package's keep their path."""
    is_theirs = class_path.startswith("sentence_transformers.")
    return class_path.rpartition(".")[2] if is_theirs else class_path


def _folder(path: str) -> str:
    return f"{PurePosixPath(path)}/".removeprefix("./")
