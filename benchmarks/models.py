"""The benchmark's models, each as a module that returns one tensor.

subject = load("minilm")
program = rushlight.compile(
    subject.module, subject.args, shapes=subject.shapes, where=subject.where
)
input_ids, attention_mask = subject.make_inputs(batch=8, seq=128)
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Subject:
    """A module, with all that an engine needs to export it."""

    module: nn.Module
    shapes: dict[str, str]
    make_inputs: Callable[..., tuple[Tensor, ...]]  # Takes each named size as a keyword.
    example: dict[str, int]  # Above 1, since torch.export freezes a dimension of size 1.
    bounds: dict[str, int]  # For peers, which need upper bounds to export or to plan memory.
    where: list[str] = field(default_factory=list)

    @property
    def args(self) -> tuple[Tensor, ...]:
        return self.make_inputs(**self.example)

    def dimensions(self) -> list[list[str]]:
        """Each input's shape, as a list of names and numbers."""
        return [shape.replace(",", " ").split() for shape in self.shapes.values()]

    def dynamic_shapes(self) -> tuple[dict[int, Any], ...]:
        """`shapes` and `bounds` in the spelling of `torch.export`."""
        dims = {name: torch.export.Dim(name, min=1, max=most) for name, most in self.bounds.items()}
        return tuple(
            {axis: dims[name] for axis, name in enumerate(shape) if name in dims}
            for shape in self.dimensions()
        )

    def export(self) -> torch.export.ExportedProgram:
        with torch.no_grad():
            return torch.export.export(self.module, self.args, dynamic_shapes=self.dynamic_shapes())


class TextEncoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


class LanguageModel(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids=input_ids, use_cache=False).logits


class FirstOutput(nn.Module):
    """The logits or hidden states of a transformers model that takes one tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


def pretrained(architecture: Any, name: str, **options: Any) -> nn.Module:
    """A float32 model from the hub, without a request if it has been downloaded before."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    options["dtype"] = torch.float32
    try:
        return architecture.from_pretrained(name, local_files_only=True, **options)
    except OSError:
        return architecture.from_pretrained(name, **options)


def calibrate_batch_norms(module: nn.Module, *inputs: Tensor) -> None:
    """Give each batch norm the statistics of `inputs`.

    With random weights and default statistics, activations shrink at every layer. They end as
    subnormal numbers, which are slow, or as zeros, which hide wrong answers.
    """
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        module(*inputs)
    module.eval()


def tokens(batch: int, seq: int) -> Tensor:
    return torch.randint(1000, 30000, (batch, seq))


def minilm() -> Subject:
    return Subject(
        TextEncoder(pretrained(transformers.AutoModel, MINILM, add_pooling_layer=False)),
        shapes={"input_ids": "batch, seq", "attention_mask": "batch, seq"},
        make_inputs=lambda batch, seq: (tokens(batch, seq), torch.ones(batch, seq).long()),
        example={"batch": 2, "seq": 128},
        bounds={"batch": 8, "seq": 512},
        where=["seq <= 512"],
    )


def distilgpt2() -> Subject:
    return Subject(
        LanguageModel(pretrained(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")),
        shapes={"input_ids": "1, seq"},  # ExecuTorch cannot export it with a dynamic batch too.
        make_inputs=lambda seq: (tokens(1, seq),),
        example={"seq": 128},
        bounds={"seq": 1024},
        where=["seq <= 1024"],
    )


def batched(module: nn.Module, *item_shape: int, name: str = "x") -> Subject:
    """A module of one float input, in which only the batch is dynamic."""
    return Subject(
        module,
        shapes={name: ", ".join(["batch", *map(str, item_shape)])},
        make_inputs=lambda batch: (torch.randn(batch, *item_shape),),
        example={"batch": 2},
        bounds={"batch": 8},
    )


def resnet50() -> Subject:
    model = pretrained(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
    return batched(FirstOutput(model), 3, 224, 224)


def mobilenet_v2() -> Subject:
    # Without TensorFlow's padding this is the network that torchvision has.
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    module = FirstOutput(transformers.MobileNetV2ForImageClassification(config))
    calibrate_batch_norms(module, torch.randn(4, 3, 224, 224))
    return batched(module, 3, 224, 224)


def dinov2() -> Subject:
    # Loading at the size of the inputs would discard the position embeddings, so the model
    # resizes them in `forward`, and it is up to each engine to fold that.
    model = pretrained(transformers.AutoModel, "facebook/dinov2-small")
    return batched(FirstOutput(model), 3, 224, 224)


def whisper_encoder() -> Subject:
    model = pretrained(transformers.AutoModel, "openai/whisper-tiny")
    return batched(FirstOutput(model.encoder), 80, 3000)


def mlp() -> Subject:
    layers = [nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)]
    return batched(nn.Sequential(*layers), 32, name="input")


MODELS: dict[str, Callable[[], Subject]] = {
    "minilm": minilm,
    "resnet50": resnet50,
    "mobilenetv2": mobilenet_v2,
    "dinov2": dinov2,
    "whisper-encoder": whisper_encoder,
    "distilgpt2": distilgpt2,
    "mlp": mlp,
}


def load(name: str) -> Subject:
    """The model of that name, ready for inference. Random weights are the same every time."""
    torch.manual_seed(0)
    subject = MODELS[name]()
    subject.module.eval().requires_grad_(False)
    return subject
