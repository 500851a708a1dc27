PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCE := dsl codecs interpreters testing cli
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
export PATH := $(BIN):$(PATH):$(abspath .tools/temporal/bin)

.PHONY: setup server demo test lint types bench chaos soak

setup: $(VENV)/.installed server

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# With no `temporal` on PATH and no conda, the SDK downloads the official build when first needed.
server:
ifneq ($(CONDA),)
	@command -v temporal >/dev/null || $(CONDA) create --quiet --yes \
		--prefix $(abspath .tools/temporal) --override-channels --channel conda-forge temporalio-cli
endif

demo: setup
	$(BIN)/python -m examples.demo

test: lint types
	$(BIN)/pytest --numprocesses 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# From the root, mypy takes codecs/ for the standard library's, so it runs in a tree of links.
types: setup
	mkdir -p .tools/links/yieldwork
	$(foreach folder,$(SOURCE),ln -sfn $(abspath $(folder)) .tools/links/yieldwork/;)
	cd .tools/links && $(BIN)/mypy --config-file $(abspath pyproject.toml) \
		$(foreach folder,$(SOURCE),--package yieldwork.$(folder))

bench: setup
	$(BIN)/python -m benchmarks

chaos: setup
	$(BIN)/python -m tests.chaos

soak: setup
	$(BIN)/python -m tests.soak
