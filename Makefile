# make        set up .venv and run the pipeline
# make test   lint, check types and run the tests
# make bench  time logitlab beside its peers
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# DVC runs the `python` that is first on PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: all install test bench

all: install
	$(BIN)/dvc repro

# DVC needs git, and a zip download is no repository.
install: .venv/installed
	@test -e .git || git ls-files --error-unmatch dvc.yaml >/dev/null 2>&1 || \
		$(BIN)/python -c 'from logitlab.project.tools import start_repository as s; s()'

test: install .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(wildcard tests),$(BIN)/pytest --numprocesses auto --dist worksteal)

bench: install .venv/installed-bench
	$(BIN)/python benchmarks/run.py

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "error: logitlab needs Python 3.11 or later, which $(PYTHON) is not." \
		"Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(PIP) --requirement requirements.txt
	$(PIP) --no-deps --editable .
	@touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(PIP) --requirement requirements-dev.txt
	@touch $@

.venv/installed-bench: .venv/installed
	$(PIP) 'pip>=25.1'
	$(PIP) --constraint requirements.txt --group bench
	@touch $@
