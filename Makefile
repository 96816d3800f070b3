PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A command to run the quick tests through. CI gives one that drops root.
QUICK_RUNNER ?=

.PHONY: demo test test-quick test-untimed test-labs lint install constraints

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[kubernetes,labs,postgres,dev]'
	touch $@

demo: install
	$(BIN)/weft demo

# Lab tests that measure rates and times get the machine to themselves. The others spend much of their time waiting.
test: install
	$(MAKE) --no-print-directory --jobs 2 test-quick test-untimed
	$(BIN)/python -m pytest -q -m 'lab and not untimed' $(PYTEST_ARGS)

test-quick: install
	$(QUICK_RUNNER) $(BIN)/python -m pytest -q -m 'not lab' --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_ARGS)

test-untimed: install
	$(BIN)/python -m pytest -q -m 'lab and untimed' --numprocesses 2 --dist loadfile $(PYTEST_ARGS)

test-labs: install
	$(BIN)/python -m pytest --long -m lab $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: install
	$(BIN)/python tools/pin_dependencies.py
