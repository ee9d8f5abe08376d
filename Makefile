PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INTEROP ?= build/interop
# Installed without dependencies: its tensors need only these and finchlite's own extras.
ALPHAGENOME := alphagenome==0.10.0 immutabledict
# Likewise: its runtime needs only what tests/interop/requirements.txt lists.
EXECUTORCH := executorch==1.4.1 torchao==0.18.0

# Packages are installed uncompiled. Without bytecode, each process that a test starts would spend
# seconds on compiling what it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo notebooks docs test lint pytest test-lowest test-platform bench fuzz interop format clean

demo: $(VENV)/core.ready
	$(BIN)/python examples/demo.py

notebooks: $(VENV)/core.ready
	$(BIN)/pip install --quiet --editable '.[notebooks]'
	$(BIN)/jupyter lab examples

docs: $(VENV)/core.ready
	$(BIN)/pip install --quiet --editable '.[docs]'
	$(BIN)/mkdocs build

test: lint pytest

lint: $(VENV)/dev.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(VENV)/dev.ready
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# The tests, on the lowest version of each dependency that pyproject.toml admits.
test-lowest:
	mkdir -p build
	$(PYTHON) tests/lowest.py > build/lowest.txt
	PIP_CONSTRAINT=$(CURDIR)/build/lowest.txt $(MAKE) pytest VENV=build/lowest

# The tests that depend most on the system and the processor. PYTHON may be a launcher for an
# emulator. It needs finchlite's dependencies, SciPy, protobuf, zstandard and pytest.
test-platform:
	$(PYTHON) -m pytest @tests/platform.txt $(ARGS)

# A peer that cannot be installed is named as absent in the report. The two variables would hold
# OpenBLAS to older kernels.
bench: $(VENV)/dev.ready
	-$(BIN)/pip install --quiet --editable '.[peers]'
	-$(BIN)/pip install --quiet --requirement tests/interop/requirements.txt
	-$(BIN)/pip install --quiet --no-deps $(ALPHAGENOME) $(EXECUTORCH)
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest benchmarks --benchmark-quiet $(ARGS)

# Twenty minutes of generated programs, then twenty of atheris. ARGS=--help lists the options.
fuzz: $(VENV)/fuzz.ready
	$(BIN)/python -m fuzz $(ARGS)

# The real tools get an environment of their own.
interop: $(INTEROP)/ready
	$(INTEROP)/bin/python -m pytest tests/interop/check_*.py $(ARGS)

format: $(VENV)/dev.ready
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core.ready: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/dev.ready: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[all,dev]'
	touch $@

$(VENV)/fuzz.ready: $(VENV)/dev.ready
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	touch $@

$(INTEROP)/ready: pyproject.toml tests/interop/requirements.txt
	$(PYTHON) -m venv $(INTEROP)
	$(INTEROP)/bin/pip install --quiet --editable '.[all]' --requirement tests/interop/requirements.txt
	$(INTEROP)/bin/pip install --quiet --no-deps $(ALPHAGENOME) $(EXECUTORCH)
	touch $@
