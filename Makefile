PYTHON ?= python3
BIN := .venv/bin
# One thread in each process: torch slows badly when its threads wait for a busy core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: demo test test-all lint gpu-check

demo: .venv/core
	$(BIN)/puppeteer train env=demo out=runs/demo

test: lint
	$(PYTEST) -m "not slow"

test-all: lint
	$(PYTEST)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It installs nothing, so that it runs offline, with the CUDA build of torch that a machine already has.
GPU_OUT ?= runs/gpu-check
gpu-check:
	HF_HUB_OFFLINE=1 $(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m scripts.gpu_check $(GPU_OUT)

# constraints.txt pins the tested set; pyproject.toml gives the ranges that users may install.
.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e .
	touch $@

.venv/dev: .venv/core
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	touch $@
