PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --dist worksteal

.PHONY: demo test sweep lint gpu benchmark

demo: .venv/installed
	$(BIN)/kinema demo

test: .venv/installed
	$(PYTEST)

sweep: .venv/installed
	$(PYTEST) -m "sweep and not gpu"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed .peer/installed
	$(BIN)/python benchmarks/run.py

gpu: .venv/installed
	$(BIN)/pytest -m gpu
	$(MAKE) benchmark

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev,export,logs]"
	touch $@

# TorchCodec also needs the system's FFmpeg libraries.
.peer/installed: | .venv/installed
	PATH="$(abspath $(BIN)):$$PATH" ../shared/peers/setup.sh .peer
	$(BIN)/pip install --no-deps --target .peer torchcodec
	touch $@
