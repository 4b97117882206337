PYTHON ?= python3
BIN := .venv/bin
PIP ?= $(BIN)/pip
INSTALL := $(PIP) install --quiet -c constraints.txt

# The tests start the command hundreds of times, and without bytecode each start compiles it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-live demo-kafka test test-manual test-spark test-spark-oldest test-install test-extras lint docs docs-live reference broker soak soak-pages bench

demo: .venv/has-base  ## Run the two-coin example
	$(BIN)/bbstream run specs/two-coins.bbs specs/coin-flips.txt

demo-live: .venv/has-base  ## Services with an outage, its page, and the status page
	$(BIN)/python -m tools.demo

demo-kafka: .venv/has-dev  ## The same on a Kafka broker, which needs Java and Maven
	$(BIN)/python -m tools.demo --kafka

test: .venv/has-dev  ## All tests but those of the next two targets. Kafka's need Java and Maven
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-manual: .venv/has-dev  ## The manual's examples that need Kafka, Prometheus or Alertmanager
	$(BIN)/pytest -m manual --numprocesses 3 --maxschedchunk 1 tests/manual

test-spark: .venv/has-dev .venv/has-spark-connect  ## Spark's tests, and its page of the manual
	$(BIN)/pytest -m spark -o faulthandler_timeout=600 tests/integrations/spark tests/manual

test-spark-oldest: .venv/has-dev .venv/has-spark-connect .venv/oldest-spark  ## On PySpark 4.0
	PYTHONPATH=$(CURDIR)/.venv/oldest-spark $(BIN)/pytest -m 'spark and not newest_spark' tests/integrations/spark

test-install:  ## A wheel and a git URL both install and run outside the checkout
	PYTHON=$(PYTHON) tools/check_install.sh

test-extras: .venv/has-dev  ## Each extra works alone, at the lowest versions that we allow
	$(BIN)/python -m tools.check_extras

lint: .venv/has-dev .venv/has-spark
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/bbstream fmt --check specs

docs: .venv/has-docs  ## The manual as a site, in build/site. A broken link fails it
	$(BIN)/python -m mkdocs build --strict

docs-live: .venv/has-docs  ## The same site, with its search, on localhost:8000
	$(BIN)/python -m mkdocs serve

reference: .venv/has-dev  ## Write docs/reference from the tables in the code
	$(BIN)/python -m tools.manual.reference

broker: .venv/has-dev  ## Apache Kafka on localhost:9092, until Ctrl-C
	$(BIN)/python -m tools.broker

soak: .venv/has-dev  ## 1,000 faults on three brokers, with no gap and no repeat
	$(BIN)/python -m tools.soak

soak-pages: .venv/has-dev  ## Faults on two replicas, with no page lost, stuck or falsely ended
	$(BIN)/python -m tools.paging_soak

bench: .venv/has-dev .venv/has-bench  ## bbstream beside its peers
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# PySpark 4.0 goes in a folder of its own, which PYTHONPATH puts before the newest release.
.venv/oldest-spark: | $(BIN)/pip
	$(PIP) install --quiet --no-deps --target $@ pyspark==4.0.5

.venv/has-base: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[$*]'
	@touch $@
