# Each target makes the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
# Apart from the other, because its CuPy need not fit this machine's driver.
LINT_VENV ?= .venv-lint
PYTEST_ARGS ?=

INSTALL = -m pip install --quiet --disable-pip-version-check
# Prints "[cu12]" or "[cu13]" where there is a driver for one, else nothing.
FITTING_EXTRA = from arrowgpu.backends.cuda.availability import driver_version; \
	major = (driver_version() or (0,))[0]; print(f"[cu{min(major, 13)}]" if major >= 12 else "")

.PHONY: demo test lint kernels clean

demo: $(VENV)/.installed
	$(VENV)/bin/python -m arrowgpu demo

test: $(VENV)/.installed-test
	$(VENV)/bin/python -m pytest $(PYTEST_ARGS)

lint: $(LINT_VENV)/.installed
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	$(LINT_VENV)/bin/mypy
	$(LINT_VENV)/bin/lint-imports

kernels: $(LINT_VENV)/.installed
	$(LINT_VENV)/bin/python -m arrowgpu.backends.cuda.compile_all

clean:
	rm -rf $(VENV) $(LINT_VENV) build arrowgpu.egg-info

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python $(INSTALL) -e .
	extra=$$($(VENV)/bin/python -c '$(FITTING_EXTRA)') && \
		if [ -n "$$extra" ]; then $(VENV)/bin/python $(INSTALL) -e ".$$extra"; fi
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(VENV)/bin/python $(INSTALL) -e '.[test]'
	touch $@

$(LINT_VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LINT_VENV)
	$(LINT_VENV)/bin/python $(INSTALL) -e '.[lint]'
	touch $@
