PYTHON ?= python3
BIN := .venv/bin
LOWEST_VENV := .venv/lowest

.PHONY: demo test lowest bench

demo: .venv/core
	$(BIN)/lagsieve demo

# Bytecode is cached even if the environment disables that, since many tests start a process.
test: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto

# Run the tests on the lowest declared version of each direct dependency.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST_VENV)
	$(LOWEST_VENV)/bin/pip install --quiet uv
	$(LOWEST_VENV)/bin/uv pip install --quiet --python $(LOWEST_VENV) --resolution lowest-direct \
		--requirements pyproject.toml --extra test --editable .
	$(LOWEST_VENV)/bin/pytest -q

# make bench RECORDS=path/to/records [TABLES="terms terms_speed"]
bench: .venv/bench
	$(BIN)/python -m benchmarks $(if $(RECORDS),--records $(RECORDS)) $(TABLES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable ".[test]"
	touch $@

# Three peers pin an old Python, NumPy or SciPy, but run on the current releases.
.venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[bench]"
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python \
		"jax-sysid>=1.1" "pygam>=0.12" "sysidentpy>=0.9"
	touch $@
