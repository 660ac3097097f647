# Every target sets up what it needs. The machine needs only Python 3.11+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
RANKS ?= 8
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt
CORE := transport/_core.pyx $(wildcard transport/core/*)
C_SOURCES := $(wildcard transport/core/*.[ch] tests/transport/*.c)

.PHONY: bench test lint clean

bench: $(VENV)/.built
	mpirun -n $(RANKS) python -m pycoll.bench $(ARGS)

test: $(VENV)/.built $(VENV)/.testing
	"$(BIN)/python" -m pytest $(ARGS)

lint: $(VENV)/.built $(VENV)/.testing $(VENV)/.linting
	ruff check .
	ruff format --check .
	mypy
	lint-imports
	clang-format --dry-run --Werror $(C_SOURCES)

clean:
	rm -rf .venv* build dist *.egg-info transport/*.so

$(VENV)/.made: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) mpich setuptools wheel Cython numpy
	touch $@

$(VENV)/.built: $(VENV)/.made pyproject.toml setup.py $(CORE)
	PYCOLL_REQUIRE_CORE=1 $(PIP) --no-build-isolation --editable .
	touch $@

$(VENV)/.testing: $(VENV)/.made
	$(PIP) pytest pytest-mpi hypothesis matplotlib ml_dtypes
	touch $@

$(VENV)/.linting: $(VENV)/.made
	$(PIP) ruff mypy import-linter clang-format
	touch $@
