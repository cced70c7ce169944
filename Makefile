PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/jaxsec poison digits --budget 1%,3%,5% --out runs/demo --overwrite

test: .venv/dev-installed
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# The tests' oracles, PyTorch among them, are far larger than the library.
.venv/dev-installed: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
