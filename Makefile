# Every target sets up what it needs. The machine needs only Python 3.11+, make and a C compiler.
PYTHON ?= python3
VENV ?= .venv
MPI ?= mpich
RANKS ?= 8
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

RUN := "$(BIN)/python"
PIP := $(RUN) -m pip install --quiet --disable-pip-version-check -c constraints.txt
TYPED := $(wildcard pycoll/_*/*.pxd pycoll/_*/*/*.pxd transport/*.pxd transport/*/*.pxd)
C_SOURCES := $(wildcard transport/core/src/*.[ch] pycoll/_*/src/*.[ch] pycoll/_util/*.h tests/transport/core/*.c tests/pycoll/_pmpi/*.c)
CORE := $(TYPED) $(wildcard $(TYPED:.pxd=.py) pycoll/_*/*.pyx pycoll/_*/*.pxi transport/*.pyx transport/*/*.pyx transport/*/*.pxi)
CORE += $(filter-out tests/%,$(C_SOURCES))
# Plugins that cannot share an environment with pytest-mpi each get a folder.
PEER := $(PIP) --no-deps --upgrade --target $(VENV)/peers

.PHONY: bench test lint clean compare dist newest floors sanitize soak scale communicators big fuzz
.PHONY: choices simgrid mpi4py-suite

bench: $(VENV)/.built
	"$(BIN)/mpirun" -n $(RANKS) $(RUN) -m pycoll.bench $(ARGS)

# The tests start Python thousands of times, and each would compile all that it imports.
test test-torch newest floors sanitize: export PYTHONDONTWRITEBYTECODE :=
PYTEST := $(RUN) -m pytest -n 2

test: $(VENV)/.built $(VENV)/.testing $(VENV)/.torch
	$(PYTEST) $(ARGS)

# constraints.txt has the oldest torch. A later one gets a folder, which goes ahead of that.
TORCH ?= 2.14.1
LATER_TORCH := .venv-torch-$(TORCH)
WITH_LATER_TORCH := PYTHONPATH="$(abspath $(LATER_TORCH))"
.PHONY: test-torch
test-torch: $(VENV)/.built $(VENV)/.testing $(LATER_TORCH)/.made
	$(WITH_LATER_TORCH) $(PYTEST) tests/pycoll/_adapters/with_torch tests/compatibility/test_torch.py $(ARGS)

lint: $(VENV)/.built $(VENV)/.testing $(VENV)/.torch $(VENV)/.linting
	"$(BIN)"/ruff check .
	"$(BIN)"/ruff format --check .
	"$(BIN)"/mypy
	"$(BIN)"/lint-imports
	"$(BIN)"/clang-format --dry-run --Werror $(C_SOURCES)

# The same checkout under another MPI: .venv-mpich, .venv-openmpi, .venv-impi-rt.
MPIS := mpich openmpi impi-rt
with-%:
	$(MAKE) VENV=.venv-$* MPI=$* .venv-$*/.built

compare: $(VENV)/.built $(VENV)/.testing $(MPIS:%=with-%)
	$(RUN) -m tools.compare $(ARGS)

.PHONY: compare-plugins
compare-plugins: $(VENV)/.built $(VENV)/.testing
	$(PEER)/pytest-isolate-mpi pytest-isolate-mpi
	$(RUN) tools/compare_plugins.py $(ARGS)

.PHONY: compare-gloo
compare-gloo: $(VENV)/.built $(LATER_TORCH)/.made
	$(WITH_LATER_TORCH) $(RUN) -m tools.compare_gloo $(ARGS)

# Other projects' mpi4py programs, in an environment that several checkouts may take turns at.
APPLICATIONS ?= .venv-applications
.PHONY: applications applications-here
applications:
	grep -sqxF "$(CURDIR)" "$(APPLICATIONS)/.checkout" || rm -f "$(APPLICATIONS)/.built"
	$(MAKE) VENV=$(APPLICATIONS) applications-here

applications-here: $(VENV)/.built $(VENV)/.applications
	echo "$(CURDIR)" > "$(VENV)/.checkout"
	$(RUN) -m tools.applications $(ARGS)

.PHONY: docs
docs: $(VENV)/.documenting
	NO_MKDOCS_2_WARNING=1 "$(BIN)"/mkdocs $(or $(ARGS),build)

dist: $(VENV)/.built
	$(PIP) build auditwheel patchelf
	tools/try-dist.sh $(MPIS)

# These two need micromamba, for conda-forge's Pythons.
newest floors:
	tools/try-versions.sh $@

sanitize: $(VENV)/.built $(VENV)/.testing
	tools/sanitize.sh

soak: $(VENV)/.built
	$(RUN) -m tools.soak $(ARGS)

scale: $(VENV)/.built
	$(RUN) -m tools.scale

communicators: $(VENV)/.built
	for way in split dup; do timeout 600 "$(BIN)/pycoll" run -n 2 tools/communicators.py $$way $(ARGS) || exit; done

.PHONY: open-work
open-work: $(VENV)/.built
	timeout 1800 "$(BIN)/pycoll" run -n 2 tools/open_work.py $(ARGS)

.PHONY: check-cost
check-cost: $(VENV)/.built
	$(RUN) tools/check_cost.py

.PHONY: patterns
patterns: $(VENV)/.built $(MPIS:%=with-%)
	$(RUN) -m tools.patterns

.PHONY: pool-cost
pool-cost: $(VENV)/.built
	timeout 600 $(RUN) tools/pool_cost.py

.PHONY: overlap
overlap: $(VENV)/.built
	timeout 600 "$(BIN)/pycoll" run -n 2 tools/overlap.py $(ARGS)

choices: $(VENV)/.built
	$(RUN) tools/choices.py $(ARGS)

big: $(VENV)/.built with-openmpi
	for venv in $(VENV) .venv-openmpi; do timeout 1800 $$venv/bin/pycoll run -n 2 tools/big.py || exit; done

fuzz: $(VENV)/.built $(VENV)/.testing
	$(RUN) -m tests.fuzzing $(or $(ARGS),600)

# Needs smpirun: apt-get install libsimgrid-dev
simgrid: $(VENV)/.built
	$(RUN) -m tools.rehearsals.against_simgrid $(ARGS)

.PHONY: rehearsals
rehearsals: $(VENV)/.built
	$(RUN) -m tools.rehearsals.against_closed_forms
	$(RUN) -m tools.rehearsals.against_a_link

mpi4py-suite: $(VENV)/.built
	tools/mpi4py-suite.sh

clean:
	rm -rf .venv* build dist *.egg-info
	find pycoll transport -name '*.so' -delete

$(VENV)/.made: constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) $(MPI) setuptools wheel Cython numpy ml_dtypes
	touch $@

$(VENV)/.built: $(VENV)/.made pyproject.toml setup.py $(CORE)
	PYCOLL_REQUIRE_CORE=1 $(PIP) --no-build-isolation --editable .
	touch $@

$(VENV)/.testing: $(VENV)/.made
	$(PIP) pytest pytest-mpi hypothesis matplotlib nbclient ipykernel
	$(PIP) astropy pint unyt pandas xarray
	$(PIP) pytest-cov pytest-randomly pytest-rerunfailures pytest-timeout pytest-xdist
	$(PEER)/mpi-pytest mpi-pytest
	$(RUN) -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
		--target $(VENV)/peers/old-pytest pytest==7.2.2 pluggy==1.0.0 attrs==25.3.0
	touch $@

$(VENV)/.torch: $(VENV)/.made
	$(PIP) torch
	touch $@

$(LATER_TORCH)/.made: | $(VENV)/.made
	$(RUN) -m pip install --quiet --disable-pip-version-check --upgrade --target $(LATER_TORCH) torch==$(TORCH)
	touch $@

$(VENV)/.linting: $(VENV)/.made
	$(PIP) ruff mypy import-linter clang-format
	touch $@

# ruff formats the reference's signatures.
$(VENV)/.documenting: $(VENV)/.made
	$(PIP) mkdocs mkdocs-material mkdocstrings mkdocstrings-python ruff
	touch $@

# Heat asks for an older torch than constraints.txt gives, and for torchvision, which the workloads stub.
$(VENV)/.applications: FFTW := $(abspath $(VENV))/fftw
$(VENV)/.applications: $(VENV)/.made
	$(PIP) torch pylops-mpi parallel-statistics pytest pytest-mpi
	$(PIP) --no-deps heat
	micromamba create --quiet --yes --prefix "$(FFTW)" --channel conda-forge 'fftw=*=nompi*'
	FFTW_DIR="$(FFTW)" LDFLAGS="-Wl,-rpath,$(FFTW)/lib" $(PIP) --no-build-isolation mpi4py-fft
	touch $@
