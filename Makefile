# Each target first makes what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test lint

quickstart: .venv/installed
	$(BIN)/harness run experiments/quickstart.yaml

test: .venv/installed-dev .venv/installed-tensorrt10
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed

# TensorRT 10's bindings have the same module names as 11's, so they get a folder of their own.
.venv/installed-tensorrt10: tests/toolchain/tensorrt10.txt | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/tensorrt10 --requirement $<
	touch $@
