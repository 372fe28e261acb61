PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
UV := .venv/bin/uv

# Tests start `ulara` and `python` by name, so often that they need their bytecode.
unexport PYTHONDONTWRITEBYTECODE
test quick: export PATH := $(BIN):$(PATH)

.PHONY: demo quick test clients lint docs portable lowest kernels bench-env constraints

demo: .venv/runtime-installed
	@.venv/bin/ulara demo

# The integrations are left out because their frameworks are slow to import.
quick: kernels
	.venv/bin/pytest --numprocesses 2 -m 'not server and not slow' --ignore tests/integrations

# Many tests only wait for a server, so there is one process more than CI has cores.
test: lint kernels clients
	.venv/bin/python scripts/install-test-tools
	.venv/bin/python scripts/with-services .venv/bin/pytest --numprocesses 3

clients: .venv-clients/installed
	.venv-clients/bin/pytest --quiet tests/clients

# Otherwise each test process would compile them for itself.
kernels: .venv/test-installed
	.venv/bin/python -c 'import ulara; ulara.Aggregator()'

lint: .venv/test-installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

docs: .venv/runtime-installed
	.venv/bin/python scripts/write-reference docs/reference

# Users need no compiler on any of these, and the code calls nothing that Windows lacks.
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc
portable: .venv/test-installed
	for platform in $(PLATFORMS); do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(UV) pip compile --quiet --only-binary :all: \
			--python-platform $$platform --constraint constraints.txt pyproject.toml >/dev/null \
			|| exit; \
	done
	.venv/bin/mypy --platform win32 --cache-dir .mypy_cache/windows

# The lowest versions that pyproject.toml allows can import every module and run the demo.
lowest: $(UV)
	$(UV) venv --quiet --clear --python .venv/bin/python .venv-lowest
	$(UV) pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--reinstall-package ulara .
	.venv-lowest/bin/python scripts/import-every-module
	.venv-lowest/bin/ulara demo >/dev/null

# Quix Streams needs an older confluent-kafka than ulara does, so the two cannot share a home.
bench-env: $(UV)
	$(UV) venv --quiet --allow-existing --python .venv/bin/python .venv-bench
	$(UV) pip install --quiet --python .venv-bench --constraint constraints.txt --editable '.[bench]'
	$(UV) venv --quiet --allow-existing --python .venv/bin/python .venv-quix
	$(UV) pip install --quiet --python .venv-quix 'quixstreams>=3.20' msgpack

constraints: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra test pyproject.toml --output-file constraints.txt
	grep -Ev '^(httpx|msgspec)==' constraints.txt | $(UV) pip compile --quiet --universal \
		--python-version 3.11 --no-header --no-annotate --constraint - pyproject.toml \
		tests/clients/requirements.in --output-file tests/clients/requirements.txt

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

.venv-clients/installed: pyproject.toml tests/clients/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python .venv/bin/python .venv-clients
	$(UV) pip install --quiet --python .venv-clients --requirement tests/clients/requirements.txt --editable .
	@touch $@
