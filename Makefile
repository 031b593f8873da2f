# Each target makes the environment that it needs, in .venv, on a machine that has only Python and make.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint format docs bench

demo: .venv/.base
	$(BIN)/ketlearn fit wine

# The first pytest line compiles the kernels once, so that the workers of the second find them on disk.
# The last runs the engine again with every array access checked.
test: lint
	$(BIN)/pytest -q tests/engine/test_execution.py
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --ignore tests/engine
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/engine --ignore tests/engine/test_execution.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

bench: .venv/.bench .venv/mindquantum/.ready .venv/pennylane-catalyst/.ready
	$(BIN)/python benchmarks/run.py

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet '$(TORCH)' -e '.[dev]'
	touch $@ .venv/.base

.venv/.bench: benchmarks/requirements.txt .venv/.dev
	$(BIN)/pip install --quiet -r $<
	touch $@

# Peers whose pins clash with the rest. One that does not install is reported as missing.
.venv/%/.ready: | .venv/pyvenv.cfg
	$(PYTHON) -m venv $(@D)
	-$(@D)/bin/pip install --quiet $*
	touch $@
