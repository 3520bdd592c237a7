# Each target makes the virtual environment it needs, and remakes it when pyproject.toml changes.
PYTHON ?= python3
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO := .venv-demo/$(BIN)
CORE := .venv/$(BIN)
MODELS := .venv-models/$(BIN)
BENCHMARKS ?=

.PHONY: demo test lint test-kills test-install test-models bench

demo: .venv-demo/ready
	$(DEMO)/kencorpus demo

test: .venv/ready
	$(CORE)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal tests kencorpus --doctest-modules \
		--ignore tests/extras --ignore tests/install --ignore tests/kills \
		--ignore kencorpus/models --ignore kencorpus/__main__.py

lint: .venv/ready
	$(CORE)/ruff check .
	$(CORE)/ruff format --check .
	$(CORE)/mypy
	$(CORE)/lint-imports

test-kills: .venv/ready
	$(CORE)/python -m pytest -q tests/kills

test-install: .venv/ready
	$(CORE)/python -m pytest -q tests/install

# Needs espeak-ng, openssl and chromium on PATH.
test-models: .venv-models/ready
	$(MODELS)/python -m pytest -q tests/extras

# Needs espeak-ng, and FFmpeg's shared libraries for Hugging Face datasets.
bench: .venv-bench/ready
	.venv-bench/$(BIN)/python -m benchmarks $(BENCHMARKS)

.venv-demo/ready: PACKAGE = .
.venv/ready: PACKAGE = .[dev]
.venv-models/ready: PACKAGE = .[all,dev]
.venv-bench/ready: PACKAGE = .[bench]
.venv-models/ready .venv-bench/ready: TORCH = torch==2.13.0

%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$(if $(TORCH),$*/$(BIN)/python -m pip install -q $(TORCH))
	$*/$(BIN)/python -m pip install -q -e "$(PACKAGE)"
	touch $@
