# Every target sets up what it needs in .venv.
PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check
RUN := $(VENV)/bin/python
# Test processes share the cores, so idle threads must sleep instead of spinning.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(RUN) -m pytest -q -n auto --dist worksteal

.PHONY: demo test test-simd lint docs bench clean

demo: $(VENV)/.built
	$(RUN) examples/letter_svm.py

test: $(VENV)/.built $(VENV)/.test
	$(PYTEST)

# The tests that reach vector code, at each level below the one that `make test` uses.
test-simd: $(VENV)/.built $(VENV)/.test
	set -e; for level in $$($(RUN) -c \
	  "from cs725._core.runtime import SUPPORTED_SIMD_LEVELS as s; print(*s[:-1])"); do \
	  CS725_SIMD=$$level $(PYTEST) -m simd; done

# For import-linter, -S turns off the editable install's import hook, which hides the sources.
lint: $(VENV)/.built $(VENV)/.lint
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(VENV)/bin/cython-lint src tests benchmarks
	$(RUN) -m mypy
	PYTHONPATH=src:$$(echo $(VENV)/lib/*/site-packages) $(RUN) -S $(VENV)/bin/lint-imports

docs: $(VENV)/.built $(VENV)/.docs
	$(RUN) -m sphinx --quiet --fail-on-warning --jobs auto docs docs/_build

bench: $(VENV)/.built $(VENV)/.bench
	$(VENV)/bin/asv machine --yes
	$(VENV)/bin/asv run --python=same $(ASV_OPTIONS)

clean:
	rm -rf .venv .asv build dist docs/_build docs/reference

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)
	$(PIP) "pip>=25.1"

# An editable install, which rebuilds on import. It needs its build tools to stay installed.
$(VENV)/.built: $(VENV)/.build
	$(PIP) --no-build-isolation --no-deps --editable .
	touch $@

# One dependency group of pyproject.toml.
$(addprefix $(VENV)/.,build test lint docs bench): $(VENV)/.%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(PIP) --group $*
	touch $@
