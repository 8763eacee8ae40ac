# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
# Apart from the first, because their CuPy need not fit this machine's driver, nor their pandas be the newest.
LINT_VENV ?= .venv-lint
OLDEST_VENV ?= .venv-oldest
PYTEST_ARGS ?= --numprocesses auto --maxprocesses 8 --dist loadfile

INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile
# Many tests start a Python, which needs bytecode. Workers must collect in one order, and share the cores.
PYTEST = PYTHONDONTWRITEBYTECODE= PYTHONHASHSEED=0 OMP_NUM_THREADS=1
# Prints "[cu12]" or "[cu13]" where there is a driver for one, else nothing.
FITTING_EXTRA = from arrowgpu.backends.cuda.runtime.availability import driver_version; \
	major = (driver_version() or (0,))[0]; print(f"[cu{min(major, 13)}]" if major >= 12 else "")
# The tests that lean most on pandas, pyarrow, Polars and NumPy.
FRAME_TESTS = tests/accessor tests/extensions tests/filters tests/flight tests/frames tests/io tests/pickles tests/vectors \
	tests/estimators/test_bm25.py tests/estimators/test_inputs.py tests/index/test_saved_form.py
# The slowest of those check search and storage, and gain little from a second run.
ONLY_ONCE = --deselect tests/accessor/verbs/test_constraints.py::TestEveryCombination \
	--ignore tests/flight/server/test_endurance.py --ignore tests/flight/server/test_model.py
# The oldest stack's Dask is too old for the other Dask tests.
OLD_DASK_TESTS = tests/dask/test_other_releases.py

.PHONY: demo docs test test-oldest test-installs notebooks lint kernels kernels-cu12 clean

demo: $(VENV)/.installed
	$(VENV)/bin/python -m arrowgpu demo

test: $(VENV)/.installed-test
	$(PYTEST) $(VENV)/bin/python -m pytest $(PYTEST_ARGS)

test-oldest: $(OLDEST_VENV)/.installed
	$(PYTEST) $(OLDEST_VENV)/bin/python -m pytest $(PYTEST_ARGS) $(FRAME_TESTS) $(ONLY_ONCE) $(OLD_DASK_TESTS)

test-installs:
	PYTHON=$(PYTHON) .ci/installs

# This leaves the files as they are.
notebooks: $(VENV)/.installed-notebooks
	PYTHONDONTWRITEBYTECODE= $(VENV)/bin/jupyter execute --timeout 900 notebooks/*.ipynb
	PYTHONDONTWRITEBYTECODE= $(VENV)/bin/python -m tests.topics_with_bertopic

# `make test` fails if the committed reference differs from what this writes.
docs: $(VENV)/.installed-docs
	$(VENV)/bin/python -m docs.build_reference

lint: $(LINT_VENV)/.installed
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	$(LINT_VENV)/bin/mypy
	$(LINT_VENV)/bin/lint-imports

kernels: $(LINT_VENV)/.installed
	$(LINT_VENV)/bin/python .ci/kernels.py

kernels-cu12: $(OLDEST_VENV)/.installed
	$(OLDEST_VENV)/bin/python .ci/kernels.py --one-value-type --cards 60 75 90

clean:
	rm -rf $(VENV) $(LINT_VENV) $(OLDEST_VENV) build arrowgpu.egg-info

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python $(INSTALL) -e .
	extra=$$($(VENV)/bin/python -c '$(FITTING_EXTRA)') && \
		if [ -n "$$extra" ]; then $(VENV)/bin/python $(INSTALL) -e ".$$extra"; fi
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(VENV)/bin/python $(INSTALL) -e '.[test]'
	touch $@

$(VENV)/.installed-docs: $(VENV)/.installed
	$(VENV)/bin/python $(INSTALL) -e '.[docs]'
	touch $@

# BERTopic's own UMAP, HDBSCAN and charts are not needed.
$(VENV)/.installed-notebooks: $(VENV)/.installed
	$(VENV)/bin/python $(INSTALL) -e '.[notebooks]'
	$(VENV)/bin/python $(INSTALL) --no-deps 'bertopic>=0.17.4'
	touch $@

$(LINT_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LINT_VENV)
	$(LINT_VENV)/bin/python $(INSTALL) -e '.[lint]'
	touch $@

$(OLDEST_VENV)/.installed: pyproject.toml .ci/oldest.txt
	$(PYTHON) -m venv $(OLDEST_VENV)
	$(OLDEST_VENV)/bin/python $(INSTALL) -e . -r .ci/oldest.txt
	touch $@
