"""MiniLM in int8: its speed at 1×128, its size, and how near its embeddings stay to float32."""

import contextlib
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.language import subject
from benchmarks.worker import Worker

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_FLOAT, ONNX_NARROW = "float32", ("int8", "int8 fused")
TIMED_TOKENS = 128
PARAGRAPHS = 200  # the first of the text with five words or more
TURN_SECONDS = 0.3


class Embedder:
    """One file, in a worker. Rushlight's pools and normalises too, and ONNX Runtime's does not."""

    def __init__(self, path: Path, threads: int) -> None:
        self._call = (_rushlight if path.suffix == ".rush" else _onnxruntime)(path, threads)

    def embed(self, texts: Sequence[list[int]]) -> np.ndarray:
        results = [self._call(ids)[0] for ids in (np.array([text]) for text in texts)]
        rows = np.array([x if x.ndim == 1 else x.mean(0) for x in results], np.float64)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def time(self, text: list[int]) -> float:
        """The median call. The first third of the turn wakes the threads and fills the caches."""
        ids, seconds = np.array([text]), list[float]()
        while sum(seconds) < TURN_SECONDS:
            began = perf_counter()
            self._call(ids)
            seconds.append(perf_counter() - began)
        return statistics.median(seconds[len(seconds) // 3 :])


def _rushlight(path: Path, threads: int) -> Callable[[np.ndarray], Any]:
    import rushlight

    model = rushlight.load(path, threads=threads)
    return lambda ids: model(ids, np.ones_like(ids), np.zeros_like(ids))


def _onnxruntime(path: Path, threads: int) -> Callable[[np.ndarray], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    mask_type = np.int32 if "int32" in session.get_inputs()[1].type else np.int64

    def call(ids: np.ndarray) -> Any:
        inputs = {
            "input_ids": ids.astype(mask_type),
            "attention_mask": np.ones_like(ids, mask_type),
        }
        return session.run(None, inputs)[0]

    return call


def _files(reuse: bool) -> dict[tuple[str, str], Path]:
    files = {("Rushlight", f): subject.compiled(MINILM, f, reuse) for f in ("float32", "int8")}
    folder = subject.peer_folder("onnxruntime", "torch", "transformers")
    if not (done := folder / "done").exists():
        print("Exporting MiniLM for ONNX Runtime", file=sys.stderr)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        child = subject.output_of(sys.executable, "-m", "benchmarks.language.onnx_minilm", folder)
        done.write_text(child.stdout)
    return files | {("ONNX Runtime", f): folder / f"{f}.onnx" for f in (ONNX_FLOAT, *ONNX_NARROW)}


def _texts() -> tuple[list[list[int]], list[int]]:
    """The tokens of each paragraph to compare on, and those to time."""
    tokenizer = subject.tokenizer(MINILM)
    tokenizer.no_padding()
    tokenizer.enable_truncation(TIMED_TOKENS)
    paragraphs = [part for part in subject.text().split("\n\n") if len(part.split()) >= 5]
    compared = [tokenizer.encode(paragraph).ids for paragraph in paragraphs[:PARAGRAPHS]]
    return compared, tokenizer.encode(" ".join(paragraphs[:PARAGRAPHS])).ids


def measure(threads: int, rounds: int, reuse: bool) -> list[dict[str, Any]]:
    files, (compared, timed) = _files(reuse), _texts()
    with contextlib.ExitStack() as stack:
        workers = {
            key: stack.enter_context(Worker(Embedder, p, threads)) for key, p in files.items()
        }
        embeddings = {key: worker.ask("embed", compared) for key, worker in workers.items()}
        seconds: dict[tuple[str, str], list[float]] = {key: [] for key in files}
        for key in subject.turns(list(files), rounds):
            seconds[key].append(workers[key].ask("time", timed))
    # The peer's float32 is the reference for all, so that it checks Rushlight's too.
    reference = embeddings["ONNX Runtime", ONNX_FLOAT]
    return [
        {
            "engine": engine,
            "form": form,
            "bytes": path.stat().st_size,
            "seconds": seconds[engine, form],
            "least_cosine": float((embeddings[engine, form] * reference).sum(1).min()),
        }
        for (engine, form), path in files.items()
    ]
