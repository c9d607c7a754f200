# TORCH_INDEX=https://download.pytorch.org/whl/cpu takes PyTorch's small CPU wheels. Empty means PyPI's.
TORCH_INDEX ?=
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

.PHONY: setup demo quick test test-all bytecode lint format bench chaos compose-test constraints

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Lookback needs Python 3.11 or later. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	@# Only these two come from TORCH_INDEX, because its copies of their dependencies are older than the pins.
	$(if $(TORCH_INDEX),$(INSTALL) --no-deps --index-url $(TORCH_INDEX) torch torchvision)
	$(INSTALL) --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/lookback run

# This leaves out the end-to-end tests, the checks of docs and packaging, and the heavy tests (tests/quick.py).
quick: bytecode
	$(PYTEST) -p tests.quick -m "not kafka and not slow" --ignore tests/pipeline --ignore tests/project -r fE

test: bytecode
	$(PYTEST) -m "not slow"

test-all: bytecode
	$(PYTEST)

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE, each would compile Lookback again.
bytecode: setup
	$(BIN)/python -m compileall -q analysis core learner lookback processors producers

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# RACES takes the names of races, and the flags of `python -m benchmarks.races --help`.
RACES ?=
bench: setup
	$(BIN)/python -m benchmarks.races $(RACES)

SEED ?= 1
chaos: setup
	$(BIN)/python -m tests.chaos --seed $(SEED)

compose-test:
	sh tests/compose-test.sh

constraints: setup
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml
