PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quick test lint

quick: $(VENV)/.installed
	$(BIN)/offpath run quick

test: $(VENV)/.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable '.[bench,dev]'
	touch $@
