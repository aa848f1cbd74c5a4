PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

NODE := .venv/node
NODE_READY := $(NODE)/.ready

.PHONY: run test gpu lint generate setup node-setup

# Passes options on, as in: make run ARGS="--set strategy=fedavg"
run: $(READY)
	$(BIN)/fedgen run --engine ray $(ARGS)

# Three workers keep two cores busy, since Flower's processes often wait. Many tests start Python
# anew, which is quicker with bytecode.
test: $(READY)
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

# The tests that need a GPU, then the benchmarks. It stops at once if PyTorch finds none.
DEVICE ?= cuda
gpu: $(READY)
	$(BIN)/python -c "from fedgen_app.training.devices import choose_device; choose_device('$(DEVICE)')"
	$(BIN)/pytest tests/training/test_devices.py
	$(BIN)/python benchmarks/stacking.py $(DEVICE) 10
	$(BIN)/python benchmarks/speed.py $(DEVICE)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

setup: $(READY)

# After a change to the settings: Flower's keys in pyproject.toml, and rows of docs/settings.md.
generate: $(READY)
	$(BIN)/python -m tools.generate

# Only what a node's requirements.txt lists. Once it is there, the tests run real nodes in it.
node-setup: $(NODE_READY)

$(NODE_READY): $(NODE)/.torch $(READY)
	rm -rf $(NODE)/deployment
	$(BIN)/fedgen deploy init --set data.train=any.csv --client any --out $(NODE)/deployment >/dev/null
	$(NODE)/bin/pip install --quiet --constraint constraints.txt --requirement $(NODE)/deployment/nodes/any/requirements.txt
	touch $@

$(NODE)/.torch: constraints.txt fedgen_app/deploy/packages.py
	$(PYTHON) -m venv --clear $(NODE)
	$(NODE)/bin/pip install --quiet $$(grep '^torch==' constraints.txt)
	touch $@

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("fedgen needs Python 3.11 or newer. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[datasets,onnx,pretrained,dev]'
	touch $@
