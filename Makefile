# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo live kafka-demo test test-all lint bench

demo: .venv/with-river
	$(BIN)/python -m scenarios.demo

live: .venv/with-serve
	$(BIN)/python -m scripts.live $(PORT)

kafka-demo: .venv/with-river
	$(BIN)/python -m scenarios.kafka_resume

test: .venv/with-test
	$(BIN)/python -m compileall -q stream_pca connectors
	$(BIN)/pytest -q -n 3 --dist worksteal -m "not slow"

test-all: test
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/with-%
.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
