"""llama.cpp, through its own programs, built for this processor."""

import json
import platform
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.artefacts import EngineError
from benchmarks.language import llama_cpp_build, subject
from benchmarks.language.subject import output_of

FLOAT = "F32"
QUANTISED = ("Q8_0", "Q4_0")


def _program(name: str) -> Path:
    return llama_cpp_build.folder() / f"llama-{name}"


def version() -> str:
    found = re.search(r"commit (\w+)", output_of(_program("perplexity"), "--version").stderr)
    return f"{found[1] if found else 'unknown'} from llama-cpp-python {llama_cpp_build.release()}"


def cpu_features() -> list[str]:
    """Those that the build uses. An old compiler may know fewer than the machine has."""
    command = [_program("perplexity"), "--model", model_file(QUANTISED[-1]), "--prompt", "a"]
    # It names them, and then fails for want of text.
    log = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    found = re.search(r"CPU : (.*)", log)
    return re.findall(r"(\w+) = 1\b", found[1]) if found else []


def _folder() -> Path:
    folder = subject.peer_folder("gguf") / f"llama.cpp-{llama_cpp_build.release()}"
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
            output_of(_program("quantize"), model_file(FLOAT), unfinished, kind)
        unfinished.rename(path)
    return path


def perplexity(kind: str, threads: int) -> float:
    # The text changes with Python's version, and the arithmetic with the build.
    settings = "-".join([kind, platform.python_version(), llama_cpp_build.folder().name])
    result = _folder() / f"perplexity-{settings}.json"
    if not result.exists():
        text = _folder() / "text.txt"
        text.write_text(subject.text(), "utf-8")
        common = ("--model", model_file(kind), "--file", text, "--no-escape")
        ids = json.loads(output_of(_program("tokenize"), *common, "--ids", "--log-disable").stdout)
        if ids[: len(subject.tokens())] != subject.tokens():
            raise EngineError("llama.cpp splits the text into other tokens than the model does")
        print(f"Scoring llama.cpp's {kind}", file=sys.stderr)
        windows = ("--ctx-size", subject.WINDOW, "--batch-size", subject.WINDOW)
        amount = ("--chunks", subject.WINDOWS, "--threads", threads)
        child = output_of(_program("perplexity"), *common, *windows, *amount)
        if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", child.stdout + child.stderr)):
            raise EngineError(f"llama-perplexity gave no estimate:\n{child.stderr[-2000:]}")
        result.write_text(found[1])
    return float(result.read_text())


def rates(kind: str, threads: int, test: str, repeats: int) -> list[float]:
    """Tokens a second in each repeat, with flash attention or without, whichever is faster."""
    if test == subject.PREFILL:
        prompt, new, depth = subject.PREFILL_TOKENS, 0, 0
    else:
        prompt, new, depth = 0, subject.DECODE_TOKENS, subject.CONTEXT_TOKENS[test]
    sizes = ("--n-prompt", prompt, "--n-gen", new, "--n-depth", depth)
    common = ("--model", model_file(kind), "--threads", threads, "--repetitions", repeats)
    options = ("--n-gpu-layers", 0, "--flash-attn", "off,on", "--output", "json")
    runs = json.loads(output_of(_program("bench"), *common, *options, *sizes).stdout)
    return max(runs, key=lambda run: run["avg_ts"])["samples_ts"]
