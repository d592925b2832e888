PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint bench bench-quick

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.PRECIOUS: $(VENV)/installed-%
$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

demo: $(VENV)/installed
	$(BIN)/bayesmix fit penguins -k 3

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n auto --dist loadfile

test-slow: $(VENV)/installed-dev $(VENV)/installed-notebooks
	$(BIN)/pytest -q -n auto -m slow

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.run

bench-quick: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.run quick
