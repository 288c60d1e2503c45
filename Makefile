PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock

.PHONY: run test lint bench lock device

run: device
	$(BIN)/runner run jobs/*.yaml

test: .venv/dev device
	$(BIN)/python -m compileall -q runner
	$(BIN)/pytest --numprocesses auto --maxprocesses 8

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev device
	$(BIN)/python -m benchmarks $(ARGS)

lock: .venv/dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

device: .venv/base
	@$(BIN)/python scripts/ensure_device.py

.venv/base: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "runner needs Python 3.11 or later; name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	@touch $@

.venv/dev: .venv/base
	$(INSTALL) --editable '.[dev,all]'
	@touch $@
