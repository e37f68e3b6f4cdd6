PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quick leaderboard test test-gpu lint

quick: $(VENV)/.installed
	$(BIN)/offpath run quick

leaderboard: $(VENV)/.installed
	$(BIN)/offpath report leaderboard $(wildcard results/cpu results/cpu-*) --out leaderboard
	$(BIN)/python -m offpath_leaderboard

test: $(VENV)/.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-gpu: $(VENV)/.installed
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'
	$(BIN)/pytest -m gpu

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable '.[bench,slurm,dev]'
	touch $@
