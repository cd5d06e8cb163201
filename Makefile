PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test test-slurm bench lint

install: .venv/installed

# torch goes first, so that no other package chooses its build.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) pip torch
	$(PIP) --editable '.[dev,quantize]'
	touch $@

demo: install
	$(BIN)/evenhand experiment=demo

test: install
	$(BIN)/pytest -q -n 2 -m 'not slurm'

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
test-slurm: install
	scripts/with-slurm $(BIN)/pytest -q -m slurm

# Ratios against the plain way or stock lm-eval, each from one run. It needs public data, and 20 minutes on two cores.
bench: install
	$(BIN)/python scripts/bench_search.py
	$(BIN)/python scripts/bench_lm_eval.py --probe 3 --limit 40
	$(BIN)/python scripts/bench_lm_eval.py --tasks gsm8k --limit 20 --batch-sizes 4

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
