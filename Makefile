BIN := .venv/bin
PEERS := .cache/bench-peers
PYTEST_ARGS ?= -n 3

.PHONY: up down setup engine lint test test-cluster stress bench constraints
.NOTPARALLEL:

# Serves FUMEHOOD_WORKSPACE (default: workspace/) with Compose. Needs no Python on the host.
up: engine
	@mkdir -p workspace
	scripts/compose.sh up --build $(UP_ARGS)

down:
	scripts/compose.sh down

setup: engine .venv/installed
	$(BIN)/fumehood image build

engine:
	@scripts/engine.sh
	@scripts/base-image.sh
	@scripts/compose.sh version

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup lint
	@scripts/test-programs.sh
	@scripts/test-web.sh
	@scripts/test-actionlint.sh
	@scripts/test-cluster.sh install >/dev/null 2>&1 & # it downloads meanwhile, and `up` reports any failure
	$(BIN)/fumehood image build --language
	$(BIN)/pytest $(PYTEST_ARGS)
	@$(MAKE) --no-print-directory test-cluster

# Apart from the other tests, which even an idle cluster would slow. They start it and stop it.
test-cluster: .venv/installed
	$(BIN)/pytest tests/cluster $(PYTEST_ARGS)

# The tests of tests/stress/ and tests/fuzz/ at their full sizes.
stress: setup
	@scripts/test-programs.sh
	STRESS=full $(BIN)/pytest tests/stress tests/fuzz -s --timeout=3600 $(STRESS_ARGS)

# coding-tools-mcp sends telemetry unless DO_NOT_TRACK is set.
bench: setup $(PEERS)/installed
	DO_NOT_TRACK=1 FUMEHOOD_BENCH_PEERS="$(CURDIR)/$(PEERS)/bin" $(BIN)/python -m tests.bench $(BENCH_ARGS)

# Pins the newest versions that pyproject.toml allows.
constraints: .venv/installed
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $$(cat .python-version) --extra dev \
		--no-header --no-annotate --output-file constraints.txt pyproject.toml

.venv/installed: pyproject.toml constraints.txt .python-version
	@scripts/venv.sh .venv --constraint constraints.txt --editable '.[dev]'
	@touch $@

$(PEERS)/installed: scripts/bench-peers.txt scripts/bench-reference.sh
	@scripts/venv.sh $(PEERS) --requirement $<
	@scripts/bench-reference.sh "$(CURDIR)/$(PEERS)"
	@touch $@
