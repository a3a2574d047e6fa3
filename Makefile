# make          set up .venv and run the pipeline
# make install  only set up .venv
PYTHON ?= python3
BIN := .venv/bin

# uv is quicker, but reads none of pip's settings. `make UV=` uses pip even where uv is present.
UV ?= $(shell command -v uv)
ifeq ($(UV),)
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
else
INSTALL := "$(UV)" pip install --python $(BIN)/python
endif

# uv compiles nothing by default, and pip uses one core. Like pip, this passes over files that fail.
COMPILE := echo "Compiling the packages, so that they start quickly"; \
	$(BIN)/python -m compileall -qq -j0 -x /tests/ .venv/lib || true

# DVC runs the `python` that is first on PATH.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: all install

all: install
	$(BIN)/dvc repro

# Puts the pinned logitlab back if another has taken its place. Starts a repository in a zip
# download, because DVC needs git. Defines the merge driver of .gitattributes, which no clone brings.
install: .venv/installed
	@$(BIN)/python src/check_environment.py 2>/dev/null || { \
		$(INSTALL) --force-reinstall --no-deps $$(grep -o '^./vendor/logitlab-.*whl' requirements.txt) && \
		{ $(COMPILE); }; }
	@git rev-parse --git-dir >/dev/null 2>&1 && ! git check-ignore --quiet dvc.yaml || \
		$(BIN)/python -c 'from logitlab.project.git import start_repository as s; s()'
	@git config merge.generated.driver true

.venv/installed: requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "error: logitlab needs Python 3.11 or later, which $(PYTHON) is not." \
		"Name one, as in: make PYTHON=python3.12" >&2; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(INSTALL) --requirement requirements.txt
	$(INSTALL_CHECKOUT)
	@$(COMPILE)
	@touch $@

# The rest is for work on logitlab itself.
# make test     lint, check types and run the tests
# make bench    time logitlab beside its peers
.PHONY: test bench
INSTALL_CHECKOUT = $(INSTALL) --quiet --no-deps --editable .
.venv/installed: pyproject.toml

test: install .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --dist worksteal

bench: install .venv/installed-dev .venv/installed-bench
	$(BIN)/python benchmarks/run.py

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(INSTALL) --requirement requirements-dev.txt
	@$(COMPILE)
	@touch $@

.venv/installed-bench: .venv/installed
	$(INSTALL) --quiet 'pip>=25.1'
	$(INSTALL) --constraint requirements.txt --group bench
	@$(COMPILE)
	@touch $@
