# Each target makes the virtual environment it needs, and remakes it when pyproject.toml changes.
PYTHON ?= python3
# A version or a path. uv finds it, or downloads it.
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.13
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO := .venv-demo/$(BIN)
CORE := .venv/$(BIN)
MODELS := .venv-models/$(BIN)
BENCHMARKS ?=
LOWEST_MARKS ?= not slow
# Only these are imported, as other modules may need torch.
DOCTESTS := $(filter-out kencorpus/models/%,$(shell grep -rl --include='*.py' '>>> ' kencorpus))
CORE_TESTS := -m pytest -q -n auto --maxprocesses 4 --dist worksteal tests --doctest-modules $(DOCTESTS) \
	--ignore tests/extras --ignore tests/install --ignore tests/kills

.PHONY: demo test test-all test-lowest test-newest lint docs test-kills test-install test-models bench

demo: .venv-demo/ready
	$(DEMO)/kencorpus demo

test: .venv/ready
	$(CORE)/python $(CORE_TESTS) -m 'not slow'

test-all: .venv/ready
	$(CORE)/python $(CORE_TESTS)

test-lowest: .venv-lowest/ready
	.venv-lowest/$(BIN)/python $(CORE_TESTS) -m '$(LOWEST_MARKS)'

# pytest's workers already use every core, so more threads would only slow these many small builds.
test-newest: .venv-newest/ready
	POLARS_MAX_THREADS=1 .venv-newest/$(BIN)/python $(CORE_TESTS)

lint: .venv/ready
	$(CORE)/ruff check .
	$(CORE)/ruff format --check .
	$(CORE)/mypy
	$(CORE)/lint-imports

# The API reference. It fails if a public name has no docstring.
docs: .venv/ready
	$(CORE)/python docs/api.py docs/api

test-kills: .venv/ready
	$(CORE)/python -m pytest -q tests/kills

test-install: .venv/ready
	$(CORE)/python -m pytest -q tests/install

# Needs espeak-ng, openssl and chromium on PATH.
test-models: .venv-models/ready
	OMP_NUM_THREADS=1 $(MODELS)/python -m pytest -q -n 2 --dist loadgroup tests/extras

# Needs espeak-ng, and FFmpeg's shared libraries for Hugging Face datasets.
bench: .venv-bench/ready
	.venv-bench/$(BIN)/python -m benchmarks $(BENCHMARKS)

.venv-demo/ready: PACKAGE = .
.venv/ready: PACKAGE = .[dev]
.venv-models/ready: PACKAGE = .[all,dev]
.venv-bench/ready: PACKAGE = .[bench]
.venv-models/ready .venv-bench/ready: TORCH = torch==2.13.0

.venv-lowest/ready: INTERPRETER = $(OLDEST_PYTHON)
.venv-lowest/ready: RESOLUTION = lowest-direct
.venv-newest/ready: INTERPRETER = $(NEWEST_PYTHON)
.venv-newest/ready: RESOLUTION = highest

.venv-lowest/ready .venv-newest/ready: .venv/ready
	$(CORE)/uv venv -q --clear --python $(INTERPRETER) $(@D)
	$(CORE)/uv pip install -q --compile-bytecode --python $(@D) --resolution $(RESOLUTION) -e ".[test]"
	touch $@

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$(if $(TORCH),$*/$(BIN)/python -m pip install -q $(TORCH))
	$*/$(BIN)/python -m pip install -q -e "$(PACKAGE)"
	touch $@
