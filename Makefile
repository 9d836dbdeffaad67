PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint installs docs bench

demo: .venv/base.stamp
	$(BIN)/gasjax demo

test: .venv/test.stamp
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-all: .venv/test.stamp
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

installs:
	PYTHON=$(PYTHON) .ci/installs

docs: .venv/test.stamp
	$(BIN)/python docs/write_api.py
	$(BIN)/jupyter nbconvert --execute --inplace --ExecutePreprocessor.record_timing=False \
		--ClearMetadataPreprocessor.enabled=True \
		--ClearMetadataPreprocessor.preserve_nb_metadata_mask=kernelspec notebooks/*.ipynb

bench: .venv/bench.stamp .venv/radis.stamp
	RADIS_PYTHON=.venv/radis/bin/python $(BIN)/python -m experiments.benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

# RADIS needs an older pandas, so it has an environment of its own.
.venv/radis.stamp: | $(BIN)/python
	$(PYTHON) -m venv .venv/radis
	.venv/radis/bin/pip install --quiet "radis>=0.17"
	touch $@

.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
