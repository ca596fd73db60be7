PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
export VIRTUAL_ENV := $(abspath $(VENV))

RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)

.PHONY: sweep install test lint bench

sweep: install
	$(BIN)/netbench sweep --config quick

install: $(VENV)/installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml $(RUST_SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/tools: pyproject.toml | $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

test: $(VENV)/installed $(VENV)/tools
	cargo test --locked --package netbench-core
	$(BIN)/pytest $(PYTEST_ARGS)

lint: $(VENV)/installed $(VENV)/tools
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

bench: $(VENV)/installed
	cd tests && ../$(BIN)/python -m benchmarks $(BENCH_ARGS)
