# Every target does its own set-up, in .venv. It needs Python 3.11 or later and a C++ compiler.
# Pass options with ARGS, as in: make bench ARGS="--cases minilm --engines rushlight openvino"

PYTHON ?= python3
ARGS ?=

VENV := .venv
BIN := $(VENV)/bin
STAMPS := $(VENV)/stamps
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet
PYTEST := $(BIN)/python -m pytest

# Folders are listed too, so that deleting or renaming a file counts as a change.
NATIVE := CMakeLists.txt pyproject.toml $(shell find runtime)
C_SOURCES := $(shell find $(wildcard runtime tests examples) -name '*.[ch]' -o -name '*.cpp')

# Some tools that the build and the tests start by name are installed in the venv.
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint format test-slow zoo random-graphs bench bench-shapes bench-compile setup clean
.NOTPARALLEL:

demo: $(STAMPS)/rushlight
	$(BIN)/python examples/demo.py

test: lint
	$(PYTEST) -m "not slow" -n 2 $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/lint-imports
	$(BIN)/mypy --strict src

format: $(STAMPS)/test
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_SOURCES)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

zoo: setup
	$(PYTEST) tests/zoo --verbose $(ARGS)

random-graphs: setup
	$(BIN)/python -W ignore -m tests.random_graphs $(ARGS)

bench: $(STAMPS)/rushlight $(STAMPS)/bench
	$(BIN)/python -m benchmarks --json build/bench/results.json $(ARGS)

bench-shapes: $(STAMPS)/rushlight
	$(BIN)/python -m benchmarks.sparse_attention
	$(BIN)/python -m benchmarks.new_lengths

bench-compile: $(STAMPS)/rushlight
	$(BIN)/python -m benchmarks.compile_times
	$(BIN)/python -m benchmarks.long_graphs

setup: $(STAMPS)/rushlight $(STAMPS)/test

clean:
	rm -rf build $(STAMPS)/rushlight

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(STAMPS)/build $(STAMPS)/test $(STAMPS)/bench: $(STAMPS)/%: \
		requirements/%.txt requirements/build.txt requirements/pins.txt | $(BIN)/python
	$(PIP) --requirement $<
	@mkdir -p $(STAMPS) && touch $@

$(STAMPS)/rushlight: $(STAMPS)/build $(NATIVE)
	command -v cmake > /dev/null || $(PIP) cmake
	$(PIP) --no-build-isolation --no-deps --editable . \
		--config-settings=cmake.define.RUSHLIGHT_WERROR=ON
	@touch $@

# Some of PyTorch's samples come in the order of a set, so the hash seed is part of the seed.
# Export asks SymPy the same questions of every entry, and its default cache forgets them.
.PHONY: conformance
conformance: setup
	PYTHONHASHSEED=0 SYMPY_CACHE_SIZE=200000 $(BIN)/python -m tests.conformance $(ARGS)
