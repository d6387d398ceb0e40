"""llama.cpp, through its own programs on PATH."""

import functools
import json
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.artefacts import EngineError
from benchmarks.language import subject
from benchmarks.language.subject import output_of

FLOAT = "F32"
QUANTISED = ("Q8_0", "Q4_0")
PROGRAMS = ("llama-bench", "llama-perplexity", "llama-quantize", "llama-tokenize")


def missing_programs() -> list[str]:
    return [name for name in PROGRAMS if shutil.which(name) is None]


@functools.cache
def version() -> str:
    found = re.search(r"version: .*\((\w+)\)", output_of("llama-perplexity", "--version").stderr)
    return found[1] if found else "unknown"


@functools.cache
def cpu_features() -> list[str]:
    """Those that the build uses. A packaged one may use far fewer than the machine has."""
    command = ["llama-perplexity", "--model", str(model_file(QUANTISED[-1])), "--prompt", "a"]
    # It names them, and then fails for want of text.
    log = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    found = re.search(r"CPU : (.*)", log)
    return re.findall(r"(\w+) = 1\b", found[1]) if found else []


def _folder() -> Path:
    folder = subject.peer_folder("gguf") / f"llama.cpp-{version()}"
    folder.mkdir(exist_ok=True)
    return folder


def model_file(kind: str) -> Path:
    """`llama-quantize` makes each narrow file with its defaults, and no importance matrix."""
    path = _folder() / f"smollm2-{kind}.gguf"
    if not path.exists():
        print(f"Writing {path}", file=sys.stderr)
        unfinished = path.with_suffix(".part")
        if kind == FLOAT:
            from benchmarks.language import gguf_file

            gguf_file.write(unfinished)
        else:
            output_of("llama-quantize", model_file(FLOAT), unfinished, kind)
        unfinished.rename(path)
    return path


def perplexity(kind: str, threads: int) -> float:
    # The text changes with Python's version, and the arithmetic with the build's features.
    settings = "-".join([kind, platform.python_version(), *cpu_features()])
    result = _folder() / f"perplexity-{settings}.json"
    if not result.exists():
        text = _folder() / "text.txt"
        text.write_text(subject.text(), "utf-8")
        common = ("--model", model_file(kind), "--file", text, "--no-escape")
        ids = json.loads(output_of("llama-tokenize", *common, "--ids", "--log-disable").stdout)
        if ids[: len(subject.tokens())] != subject.tokens():
            raise EngineError("llama.cpp splits the text into other tokens than the model does")
        print(f"Scoring llama.cpp's {kind}", file=sys.stderr)
        windows = ("--ctx-size", subject.WINDOW, "--batch-size", subject.WINDOW)
        child = output_of(
            "llama-perplexity", *common, *windows, "--chunks", subject.WINDOWS, "--threads", threads
        )
        if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", child.stdout + child.stderr)):
            raise EngineError(f"llama-perplexity gave no estimate:\n{child.stderr[-2000:]}")
        result.write_text(found[1])
    return float(result.read_text())


def rates(kind: str, threads: int, repeats: int) -> dict[str, list[float]]:
    """Tokens a second in each repeat, with flash attention or without, whichever is faster."""
    tests = {
        "prefill": ("--n-prompt", subject.PREFILL_TOKENS, "--n-gen", 0),
        "decode": ("--n-prompt", 0, "--n-gen", subject.DECODE_TOKENS, "-d", subject.PROMPT_TOKENS),
    }
    common = ("--model", model_file(kind), "--threads", threads, "--repetitions", repeats)
    options = ("--n-gpu-layers", 0, "--flash-attn", "0,1", "--output", "json")
    runs = {
        name: json.loads(output_of("llama-bench", *common, *options, *test).stdout)
        for name, test in tests.items()
    }
    return {name: max(run, key=lambda r: r["avg_ts"])["samples_ts"] for name, run in runs.items()}
