PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FIRST_RELEASE := 5110401
OLDEST := results/oldest

.PHONY: docs quick leaderboard trust speed public-logs cql-check gpu-check test test-gpu test-oldest lint

quick: $(VENV)/.installed
	$(BIN)/offpath run quick

leaderboard: $(VENV)/.installed
	$(BIN)/offpath report leaderboard $(wildcard results/cpu results/cpu-*) --out leaderboard
	$(BIN)/python -m offpath_leaderboard

# The study behind docs/estimates.md.
trust: $(VENV)/.installed
	$(BIN)/python -m offpath_trust

# The table behind docs/speed.md. d3rlpy and the first release are timed in turn with the rest.
speed: $(VENV)/.installed results/d3rlpy/.installed
	mkdir -p results/first-release
	git archive $(FIRST_RELEASE) | tar -x -C results/first-release
	RL_LOGGING_LEVEL=WARNING $(BIN)/python benchmarks/against_first_release.py \
		results/first-release results/d3rlpy/bin/python

# Our BCQ beside d3rlpy's, on other people's logs.
public-logs: $(VENV)/.installed results/d3rlpy/.installed
	$(BIN)/pip install gymnasium-robotics
	$(BIN)/python -m beside_d3rlpy.public_logs results/d3rlpy/bin/python "$${OFFPATH_SAMPLE_DATA:?name the folder of the logs}"

# d3rlpy's CQL on the leaderboard's Hopper data.
cql-check: $(VENV)/.installed results/d3rlpy/.installed
	$(BIN)/python -m beside_d3rlpy.cql results/d3rlpy/bin/python

gpu-check: $(VENV)/.installed
	$(BIN)/python benchmarks/gpu_check.py

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile Offpath anew.
test: $(VENV)/.installed
	$(BIN)/python -m compileall -q components benchmarks
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-gpu: $(VENV)/.installed
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'
	$(BIN)/pytest -m gpu

# The tests on the lower bounds of pyproject.toml, in an environment of their own.
# TorchRL's prioritized buffers load only on the torch that it was built for, so their tests are left out.
test-oldest: $(OLDEST)/.installed
	PYTEST_ADDOPTS="$$PYTEST_ADDOPTS -k 'not (prioritized_buffer or prioritized and slices or losses-0)'" \
		$(MAKE) test VENV=$(OLDEST)

docs: $(VENV)/.installed
	$(BIN)/mkdocs build --strict

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable '.[bench,slurm,dev]'
	touch $@

$(OLDEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	grep -oE '"[a-z][][a-z0-9_-]*>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(@D)/bounds.txt
	$(@D)/bin/pip install --constraint $(@D)/bounds.txt --editable '.[bench,slurm,test]'
	touch $@

results/d3rlpy/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install d3rlpy
	touch $@
