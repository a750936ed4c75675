PYTHON ?= python3
BIN := .venv/bin
DATA ?= $(or $(RULLOSS_DATA),$(wildcard ../shared/data))
DATA_FLAG := $(if $(DATA),--data "$(DATA)")

.PHONY: install run test lint docs bench

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing rulloss and its libraries (a few minutes, once)"
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@

run: install
	@$(BIN)/rulloss run quick $(DATA_FLAG)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m tests.reference

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks.training $(DATA_FLAG)
	$(BIN)/python -m benchmarks.losses $(DATA_FLAG)
	$(BIN)/python -m benchmarks.small_fleets $(DATA_FLAG)
	$(BIN)/python -m benchmarks.forecasting $(DATA_FLAG)
	$(BIN)/python -m benchmarks.intervals $(DATA_FLAG)
	$(BIN)/python -m benchmarks.system $(DATA_FLAG)
