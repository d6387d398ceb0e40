"""Measure narrow weights and text generation beside llama.cpp, transformers and ONNX Runtime."""

import argparse
import importlib.metadata
import json
import platform
import sys
from pathlib import Path
from typing import Any

from benchmarks.artefacts import EngineError
from benchmarks.language import embeddings, llama_cpp, smollm2, subject
from benchmarks.language.table import report
from benchmarks.machine import default_threads, describe_machine
from rushlight.profiling.roofline import memory_limit

PARTS = ("speed", "perplexity", "embeddings")
PEERS = (smollm2.LLAMA_CPP, smollm2.TRANSFORMERS)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.language", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="default: all")
    add("--tests", nargs="+", choices=subject.TESTS, default=subject.TESTS, help="of speed")
    add("--forms", nargs="+", choices=subject.FORMS, default=subject.FORMS, help="of SmolLM2")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="for SmolLM2; default: both")
    add("--threads", type=int, default=default_threads(), help="default: %(default)s")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    add("--json", type=Path, help="write every sample here")
    add("--reuse", action="store_true", help="keep Rushlight's files from the last run")
    options = parser.parse_args()
    if min(options.threads, options.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    return options


def measure(options: argparse.Namespace) -> dict[str, Any]:
    threads, rounds, peers = options.threads, options.rounds, options.peers
    versions = {name: importlib.metadata.version(name) for name in ("transformers", "onnxruntime")}
    versions["Python"], notes = platform.python_version(), []
    results = {"machine": describe_machine(), "threads": threads, "rounds": rounds}
    results |= {"versions": versions, "notes": notes}

    if {"speed", "perplexity"} & set(options.parts):
        files = smollm2.files(options.forms, peers, options.reuse)
        if smollm2.LLAMA_CPP in peers:
            versions[smollm2.LLAMA_CPP] = llama_cpp.version()
            features = ", ".join(llama_cpp.cpu_features()) or "no CPU features"
            notes.append(f"This build of llama.cpp uses {features}.")
    if "perplexity" in options.parts:
        results["perplexity"] = smollm2.perplexities(files, threads)
    if "speed" in options.parts:
        limit = memory_limit(threads, trials=20)
        results["speed"] = smollm2.speeds(files, peers, options.tests, threads, rounds)
        # A limit measured in a busy moment would flatter every engine.
        results["memory_limit"] = max(limit, memory_limit(threads, trials=20))
    if "embeddings" in options.parts:
        results["embeddings"] = embeddings.measure(threads, rounds, options.reuse)
    return results


def main() -> None:
    options = parse_options()
    try:
        results = measure(options)
    except EngineError as error:
        sys.exit(str(error))
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(report(results))


if __name__ == "__main__":
    main()
