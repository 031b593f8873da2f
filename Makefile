# Each target makes the environment that it needs, in .venv, on a machine that has only Python and make.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
LOWEST ?= .venv/lowest
ARM ?= .venv/arm
ENGINE_TESTS ?= $(addprefix tests/simulate/test_,less_work.py random_circuits.py)

.PHONY: demo test test-engine test-rest lint format docs pictures bench accuracy gpu lowest avx2 arm

demo: .venv/.base
	$(BIN)/ketlearn fit wine

test: .venv/.dev
	$(MAKE) -j2 lint test-engine test-rest

# Every array access is checked.
test-engine: .venv/.dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/simulate --ignore tests/simulate/test_execution.py

# The first line compiles the simulator once, so that the workers of the second find it on disk.
test-rest: .venv/.dev
	$(BIN)/pytest -q tests/simulate/test_execution.py
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto --ignore tests/simulate

lowest: $(LOWEST)/.installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/pytest -q

# The engine's tests on the vectors of other CPUs. `arm` needs micromamba and Debian's qemu-user-static.
avx2: .venv/.dev
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,-avx512f $(BIN)/pytest -q $(ENGINE_TESTS)

arm: $(ARM)/.installed
	PYTHONPATH=src:$(ARM)/wheels OPENBLAS_NUM_THREADS=1 NUMBA_CPU_NAME=generic NUMBA_CPU_FEATURES=+neon \
		qemu-aarch64-static -cpu neoverse-n1 -L $(ARM)/aarch64-conda-linux-gnu/sysroot \
		$(ARM)/bin/python -m pytest -q $(ENGINE_TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/.dev
	$(BIN)/python tools/zoo_stub.py
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

# The pages' own examples draw their pictures.
pictures: .venv/.dev
	$(BIN)/pytest -q tests/test_docs.py --basetemp .venv/pictures
	find .venv/pictures -maxdepth 2 -name '*.png' -exec cp {} docs/images \;

bench: .venv/.bench .venv/mindquantum/.ready .venv/pennylane-catalyst/.ready
	$(BIN)/python benchmarks/run.py docs/performance.md

accuracy: .venv/.bench .venv/mitigation/.ready
	$(BIN)/python benchmarks/run.py docs/accuracy.md

# nvidia-smi stops it early on a machine without a GPU. The check after it keeps the tests from falling back
# to Triton's interpreter where torch cannot use that GPU.
gpu:
	nvidia-smi -L
	$(MAKE) .venv/gpu/.installed .venv/gpu-jax/.installed .venv/gpu-lightning/.installed
	.venv/gpu/bin/python -c "from ketlearn.simulate.statevector.cuda.device import find_device; print(find_device('cuda'))"
	.venv/gpu/bin/pytest -q tests/gpu
	.venv/gpu/bin/python benchmarks/gpu.py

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

# uv finds the oldest versions that pyproject.toml allows together; pip then adds torch and the tests' tools.
# rich goes back last, since import-linter, which does not run here, asks for a newer one.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet uv
	$(@D)/bin/uv pip compile --quiet --python $(@D) --resolution lowest-direct --no-deps $< -o $(@D)/pins.txt \
		$(addprefix --extra=,dask jax parquet pennylane qiskit-ml)
	grep -v '^rich=' $(@D)/pins.txt > $(@D)/constraints.txt
	$(@D)/bin/pip install --quiet -c $(@D)/constraints.txt '$(TORCH)' -e '.[dev]'
	$(@D)/bin/pip install --quiet --no-warn-conflicts -r $(@D)/pins.txt
	touch $@

# Arm's Python comes from conda-forge. This machine's pip puts Arm's wheels beside it.
$(ARM)/.installed: pyproject.toml
	micromamba create -qy -p $(abspath $(@D)) --platform linux-aarch64 -c conda-forge python=3.11 'sysroot_linux-aarch64>=2.28'
	$(PYTHON) -m pip install --quiet --upgrade --target $(@D)/wheels --python-version 3.11 --only-binary :all: \
		$(foreach glibc,_2_28 _2_27 _2_26 _2_24 2014,--platform manylinux$(glibc)_aarch64) . hypothesis pytest
	touch $@

# Peers whose pins clash with the rest. One that does not install is reported as missing.
PEERS_mitigation := mthree mitiq ply qiskit-aer qiskit-ibm-runtime
.venv/%/.ready: | .venv/pyvenv.cfg
	$(PYTHON) -m venv $(@D)
	-$(@D)/bin/pip install --quiet $(or $(PEERS_$*),$*)
	touch $@

# Each of these brings its own CUDA libraries. A peer that does not install is reported as missing.
.venv/gpu/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet '$(TORCH)' -e '.[gpu]' hypothesis pytest
	touch $@

PEERS_jax := 'jax[cuda12]' pennylane tensorcircuit-ng
PEERS_lightning := pennylane pennylane-lightning-gpu
.venv/gpu-%/.installed:
	$(PYTHON) -m venv $(@D)
	-$(@D)/bin/pip install --quiet $(PEERS_$*)
	touch $@
