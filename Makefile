# Each target sets up the environment that it needs, in the checkout.
PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
ULTRALYTICS ?= .venv-ultralytics
BIN := $(VENV)/bin
SHARED ?= ../shared

.PHONY: demo test lint conformance bench gpu-check platforms

demo: $(VENV)/.package
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

conformance: $(VENV)/.package
	$(BIN)/python tests/conformance.py $(SHARED) $(BIN)/darknet -nogpu

# C_DARKNET=path also times a C Darknet. BENCH passes on parts and options: make bench BENCH="forward --batch 16"
bench: $(VENV)/.dev $(PEERS)/.peers $(if $(filter accuracy,$(BENCH)),$(ULTRALYTICS)/.peers)
	$(BIN)/python -m benchmarks.cpu $(BENCH) --peers $(PEERS)/bin/python --ultralytics $(ULTRALYTICS)/bin/python \
		$(if $(C_DARKNET),--c-darknet $(C_DARKNET))

# It installs nothing, so that it runs with no network: PYTHON needs the dev and cuda extras, torch and torchvision.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(SHARED) $(PARTS)

# Arm under qemu and Windows under Wine, on Debian or Ubuntu for x86-64. It is slow: make platforms PARTS="wine commands"
platforms: $(VENV)/.dev
	$(BIN)/python -m tests.platforms $(PARTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Byte-compiled as an installed wheel is, since start-up is timed and tests start many processes.
$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	$(BIN)/python -m compileall -q darknet_cli
	touch $@

$(VENV)/.dev: $(VENV)/.package
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

# OpenVINO and NNCF come without their dependencies, which would bring telemetry.
$(PEERS)/.peers: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q -r $<
	$(PEERS)/bin/pip install -q --no-deps openvino nncf
	touch $@

$(ULTRALYTICS)/.peers: benchmarks/ultralytics.txt
	$(PYTHON) -m venv $(ULTRALYTICS)
	$(ULTRALYTICS)/bin/pip install -q -r $<
	$(ULTRALYTICS)/bin/pip install -q --no-deps ultralytics
	touch $@
