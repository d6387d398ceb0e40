#!/bin/sh
# Builds the fuzzer in build/fuzz, and runs it for $1 seconds. CLANG and PYTHON choose the tools.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/corpus

"${PYTHON:-.venv/bin/python}" -c '
from pathlib import Path
from tests.runtime import samples
samples.everything().save(Path("build/fuzz/corpus/seed.rush"))'

"${CLANG:-clang}" -std=c11 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -DRL_FUZZING -I runtime/include -iquote runtime/src \
    runtime/fuzz/load_fuzzer.c runtime/src/*.c -lm -o build/fuzz/load_fuzzer

build/fuzz/load_fuzzer -max_total_time="${1:-600}" -artifact_prefix=build/fuzz/ build/fuzz/corpus
