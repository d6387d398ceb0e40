"""Times models on more and more threads, beside eager PyTorch. The weights are random."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

import rushlight

_ROUNDS, _ROUND_SECONDS = 5, 0.15
_MINILM = {
    "hidden_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
    "intermediate_size": 1536,
}


class _First(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def _cases() -> Iterator[tuple[str, _First, torch.Tensor, str | None]]:
    encoder = _First(transformers.BertModel(transformers.BertConfig(**_MINILM)))
    for batch, weights in ((1, None), (8, None), (8, "int8")):
        name = f"MiniLM {batch}×128, {weights or 'float32'}"
        yield name, encoder, torch.randint(30000, (batch, 128)), weights
    network = _First(transformers.ResNetModel(transformers.ResNetConfig()))
    yield "ResNet-50, batch 1", network, torch.randn(1, 3, 224, 224), None


def _milliseconds(call: Callable[[], object]) -> float:
    def one_round() -> float:
        start, count = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < _ROUND_SECONDS:
            call()
            count += 1
        return 1000 * spent / count

    one_round()
    return statistics.median(one_round() for _ in range(_ROUNDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usable = [n for n in (1, 2, 4, 8, 16, 32) if n <= (os.cpu_count() or 1)]
    parser.add_argument("--threads", type=int, nargs="+", default=usable)
    counts = parser.parse_args().threads
    print(f"| Case | Engine | {' | '.join(map(str, counts))} |")
    for name, module, x, weights in _cases():
        program = rushlight.compile(module, (x,), weights=weights, check=False)
        ours, eager = [], []
        for threads in counts:
            with program.load(threads=threads) as model:
                ours.append(_milliseconds(partial(model, x.numpy())))
            torch.set_num_threads(threads)
            eager += [] if weights else [_milliseconds(partial(module, x))]
        for engine, times in (("Rushlight", ours), ("eager", eager)):
            if times:
                print(
                    f"| {name} | {engine} | {' | '.join(f'{t:.1f}' for t in times)} |", flush=True
                )


if __name__ == "__main__":
    main()
