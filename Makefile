PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The release that the exporter is tested with. For a small CPU-only install, also set
# PIP_EXTRA_INDEX_URL to PyTorch's CPU index.
TORCH ?= torch==2.13.0

.PHONY: demo test lint install

demo: install
	$(BIN)/driftgate demo --out demo --overwrite

test: $(VENV)/installed-dev
	$(BIN)/pytest -q

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "Training needs Python 3.11 or later. Install it, then run: make PYTHON=python3.11 $(MAKECMDGOALS)"; exit 2; }
	@command -v $(firstword $(CC)) >/dev/null || { \
	  echo "The firmware needs a C compiler. Run: sudo apt install build-essential"; exit 2; }
	@$(PYTHON) -m venv $(VENV) || { echo "Python's venv is missing. Run: sudo apt install python3-venv"; exit 2; }
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[train,cpu]'
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[train,cpu,warp,dev]'
	touch $@
