PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCE := dsl codecs interpreters testing cli
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
TEMPORAL := $(abspath .tools/temporal)
export PATH := $(BIN):$(PATH):$(TEMPORAL)/bin

.PHONY: setup server demo test lint types bench chaos soak

setup: server

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The Temporal CLI comes from PATH, or else from conda-forge, or else from the SDK's own download.
server: $(VENV)/.installed
ifneq ($(CONDA),)
	@command -v temporal >/dev/null || $(CONDA) create --quiet --yes \
		--prefix $(TEMPORAL) --override-channels --channel conda-forge temporalio-cli
else
	@command -v temporal >/dev/null || { mkdir -p $(TEMPORAL)/bin $(TEMPORAL)/download \
		&& $(BIN)/python -c "import asyncio; from yieldwork.testing import start_server; \
		asyncio.run(asyncio.run(start_server(download_dest_dir='$(TEMPORAL)/download')).shutdown())" \
		&& ln -sf $(TEMPORAL)/download/* $(TEMPORAL)/bin/temporal; }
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
	$(BIN)/python -m tests.chaos.streams
	$(BIN)/python -m tests.chaos.inline
	$(BIN)/python -m tests.chaos.scripts
	$(BIN)/python -m tests.chaos.maps

soak: setup
	$(BIN)/python -m tests.soak
	$(BIN)/python -m tests.soak.entities
	$(BIN)/python -m tests.soak.hostile
	$(BIN)/python -m tests.soak.inline
	$(BIN)/python -m pip install --quiet --editable ".[soak]"
	$(BIN)/python -m tests.determinism.libraries
