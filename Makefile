PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test test-slow test-architectures test-real test-servers test-slurm test-card bench bench-gpu check-gpu paper-tables paper-tables-small docs lint

install: .venv/installed

# torch goes first, so that no other package chooses its build.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) pip torch
	$(PIP) --editable '.[dev,quantize]'
	touch $@

demo: install
	$(BIN)/evenhand experiment=quickstart

test: install
	$(BIN)/pytest -q -n 2 -m 'not slow and not real and not servers and not slurm and not card and not architectures'

# Sweeps, the gallery of harms, mock servers, killed runs, the wheel, and the contracts on more architectures.
test-slow: install
	$(BIN)/pytest -q -n 2 -m slow

# Every causal and masked architecture that transformers can build tiny, against its stock scores.
test-architectures: install
	$(BIN)/pytest -q -n 2 tests/models/test_architectures.py

# Published figures, on real models that it downloads.
test-real: install
	$(BIN)/pytest -q -n 2 -m real

# Needs llama-server and ollama on the PATH; conda-forge has both, each for an environment of its own.
test-servers: install
	$(BIN)/pytest -q -m servers

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
test-slurm: install
	scripts/with-slurm $(BIN)/pytest -q -m slurm

# Every method and evaluator on a second device, which refuses what CUDA refuses.
test-card: install
	EVENHAND_TEST_CARD=1 $(BIN)/pytest -q -m card tests/test_second_device.py

# Ratios against the plain way or stock lm-eval, each from one run. It needs public data, and is slow on a CPU.
bench: install
	$(BIN)/python scripts/bench.py

bench-gpu: bench
	$(BIN)/python scripts/bench_large.py

# The contract tests on CUDA, then all methods and evaluators at 8B. Send back outputs/check-gpu.txt.
check-gpu: install
	EVENHAND_TEST_GPU=$${CUDA_VISIBLE_DEVICES:-0} $(BIN)/pytest -q -n 2 -m 'not architectures' tests/test_contracts.py
	$(BIN)/python scripts/check_gpu.py
	$(BIN)/python scripts/bench_large.py >> outputs/check-gpu.txt

# ARGS go to every sweep, as in ARGS=cluster.partition=gpu.
paper-tables: install
	$(BIN)/python scripts/paper_tables.py $(ARGS)

paper-tables-small: install
	$(BIN)/python scripts/paper_tables.py --small $(ARGS)

# Run it after you change an option, its docstring or its default.
docs: install
	$(BIN)/python scripts/options_reference.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
