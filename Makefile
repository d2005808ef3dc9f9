PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
FAISS_GPU := .venv-faiss-gpu
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo install check test test-gpu lint constraints

demo: install
	$(BIN)/causpref demo

install: $(VENV)/.installed

# One thread for each test process: OpenMP threads that share a core spin while they wait.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

# The quick check: tests/quick.py says which tests it skips.
check: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(PYTEST) --quick -rfE

test: $(VENV)/.installed-dev
	$(PYTEST)

# Needs a CUDA device: the GPU tests, then the training benchmark on both devices.
test-gpu: $(VENV)/.installed-dev $(FAISS_GPU)/.installed
	CAUSPREF_TEST_GPU=1 $(BIN)/pytest -m gpu -k 'not faiss'
	CAUSPREF_TEST_GPU=1 PYTHONPATH=$(CURDIR)/models:$(CURDIR)/training:$(CURDIR)/service $(FAISS_GPU)/bin/pytest -m gpu -k faiss
	$(BIN)/python -m benchmarks.training devices

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pin what the virtual environment holds, after upgrading it.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

# The pins in constraints.txt have wheels for these versions only.
$(BIN)/python:
	@$(PYTHON) -c 'import sys; v = sys.version_info[:2]; sys.exit(None if (3, 11) <= v <= (3, 14) else "CausPref needs Python 3.11 to 3.14, and this is %d.%d. Name another: make PYTHON=python3.13" % v)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ $(VENV)/.installed

# faiss-gpu and the CUDA build of torch need different CUDA libraries, so each has an environment.
$(FAISS_GPU)/.installed: pyproject.toml constraints.txt docker/install.sh | $(BIN)/python
	rm -rf $(FAISS_GPU)
	PYTHON=$(PYTHON) FAISS=faiss-gpu EXTRAS='[dev]' sh docker/install.sh $(FAISS_GPU)
	touch $@
