#!/bin/sh
# Builds the fuzzer in build/fuzz, and runs it for ten minutes. Arguments go to libFuzzer.
# CLANG and PYTHON choose the tools.
set -eu
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/corpus

"${PYTHON:-.venv/bin/python}" -m tests.runtime.fuzz_seeds build/fuzz/corpus

"${CLANG:-clang}" -std=c11 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -DRL_FUZZING -I runtime/include -iquote runtime/src \
    runtime/fuzz/load_fuzzer.c runtime/src/*.c -lm -o build/fuzz/load_fuzzer

# Older sanitizers cannot cope with the address randomisation of newer kernels.
setarch -R true 2> /dev/null && fixed_addresses="setarch -R" || fixed_addresses=
$fixed_addresses build/fuzz/load_fuzzer -max_total_time=600 -print_final_stats=1 \
    -artifact_prefix=build/fuzz/ "$@" build/fuzz/corpus
