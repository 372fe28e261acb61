PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
UV := .venv/bin/uv

# Tests start `ulara` and `python` by name, so often that they need their bytecode.
unexport PYTHONDONTWRITEBYTECODE
test: export PATH := $(BIN):$(PATH)

.PHONY: demo test lint bench-env constraints

demo: .venv/runtime-installed
	@.venv/bin/ulara demo

test: lint
	.venv/bin/python scripts/install-test-tools
	.venv/bin/pytest

lint: .venv/test-installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

# Quix Streams needs an older confluent-kafka than ulara does, so the two cannot share a home.
bench-env: $(UV)
	$(UV) venv --quiet --allow-existing --python .venv/bin/python .venv-bench
	$(UV) pip install --quiet --python .venv-bench --constraint constraints.txt --editable '.[bench]'
	$(UV) venv --quiet --allow-existing --python .venv/bin/python .venv-quix
	$(UV) pip install --quiet --python .venv-quix 'quixstreams>=3.20' msgpack

constraints: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra test pyproject.toml --output-file constraints.txt

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'ulara needs Python 3.11 or newer: name one with PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/runtime-installed: pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable .
	@touch $@

.venv/test-installed: pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable '.[test]'
	@touch $@
