PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: lab test test-torch install-openvino lint bench

lab: $(READY)
	$(BIN)/workbench lab $(LAB_ARGS)

# A worker takes whole files, so that a file's tests share their fixtures.
test: $(READY)
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile $(TEST_ARGS)

# Apart from the rest, since torch is large.
test-torch: $(VENV)/.torch
	OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/torch $(TEST_ARGS)

# `make test` skips OpenVINO's tests until this has been run.
install-openvino: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[openvino]"

lint: $(READY) node_modules/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# All of them, or some: make bench BENCH="models vm"
BENCH ?= $(patsubst tests/benchmarks/bench_%.py,%,$(wildcard tests/benchmarks/bench_*.py))
bench: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt onnx-ir huggingface_hub
	for name in $(BENCH); do echo "== $$name"; $(BIN)/python -m tests.benchmarks.bench_$$name || exit; done

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[optimizers,dev]"
	touch $@

$(VENV)/.torch: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt "torch==2.13.0"
	touch $@

node_modules/.ready: package.json
	npm install --silent --no-audit --no-fund
	touch $@
