PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CORE := $(wildcard bayesmix/backends/native/core/*)
SOURCES := pyproject.toml CMakeLists.txt $(CORE)
COMMA := ,

.PHONY: demo docs test test-guards test-slow lint bench bench-quick

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each install builds the native core, so a target asks for all its extras at once.
$(VENV)/installed: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.PRECIOUS: $(VENV)/installed-%
$(VENV)/installed-%: $(SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/installed $(addprefix $(VENV)/installed-,$(subst $(COMMA), ,$*))

demo: $(VENV)/installed
	$(BIN)/bayesmix fit penguins -k 3

docs: $(VENV)/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CORE)
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n auto --dist loadfile

# The part of test-slow that CI runs too: a short calibration of each sampler, and the core under the sanitizers.
test-guards: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto -m slow tests/backends/native/test_sanitizers.py \
		$(foreach case,nuts-bernoulli gibbs-gaussian,'tests/engines/test_calibration.py::test_ranks_are_uniform[$(case)]')

test-slow: $(VENV)/installed-dev,notebooks
	$(BIN)/pytest -q -n auto -m slow
	$(BIN)/pytest -q -n auto --dist loadfile -m 'statistical and not slow' --backend=xla

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.run

bench-quick: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.run quick
