"""ONNX Runtime's CPU provider, on a graph that was fully optimised ahead of time."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime

if TYPE_CHECKING:
    from benchmarks.models import Subject

PROVIDERS = ["CPUExecutionProvider"]

tensor = np.asarray


def build(subject: "Subject", folder: Path) -> None:
    import torch

    program = torch.onnx.export(
        subject.module, subject.args, dynamic_shapes=subject.dynamic_shapes(), dynamo=True
    )
    # Optimising offline is the documented way to shorten start-up, and weights in a file of
    # their own are mapped.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.optimized_model_filepath = str(folder / "model.onnx")
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "model.data"
    )
    with tempfile.TemporaryDirectory() as scratch:
        exported = Path(scratch, "exported.onnx")
        program.save(exported, external_data=False)
        onnxruntime.InferenceSession(exported, options, providers=PROVIDERS)


def load(folder: Path, threads: int) -> Callable[..., Any]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=PROVIDERS)
    names = [value.name for value in session.get_inputs()]
    outputs = [value.name for value in session.get_outputs()]
    return lambda *inputs: session.run(outputs, dict(zip(names, inputs, strict=True)))[0]
