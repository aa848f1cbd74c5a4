PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The demonstrations do without the tests' tools and the large extras, unless they are there.
CORE := .venv/.core
RUNNABLE := $(if $(wildcard $(READY)),$(READY),$(CORE))

# pip's output goes to a log, which is shown whole if it fails.
LOG := .venv/install.log
install = $(BIN)/pip install --disable-pip-version-check $(1) >$(LOG) 2>&1 || { cat $(LOG) >&2; exit 1; }

# In a variable, since `call` would split them at the commas.
EXTRAS := datasets,onnx,pretrained,dev

NODE := .venv/node
NODE_READY := $(NODE)/.ready

.PHONY: run demo test gpu lint docs generate setup node-setup

# Passes options on, as in: make run ARGS="--set strategy=fedavg"
run: $(RUNNABLE)
	@$(BIN)/fedgen run --engine ray $(ARGS)

demo: $(RUNNABLE)
	@$(BIN)/fedgen demo $(ARGS)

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

# To read it with its search, run: .venv/bin/mkdocs serve
docs: $(READY)
	$(BIN)/mkdocs build

# After a change to the settings: Flower's keys in pyproject.toml, and the tables of docs/settings.md.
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

$(READY): $(CORE)
	@echo "Installing the extras and the tools for development ..."
	@$(call install,--constraint constraints.txt --editable '.[$(EXTRAS)]')
	@touch $@

$(CORE): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("fedgen needs Python 3.11 or newer. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	@echo "Setting up .venv, which takes a few minutes the first time. To watch: tail -F $(LOG)"
	@$(PYTHON) -m venv .venv
	@echo "Installing PyTorch ..."
	@$(call install,$$(grep '^torch==' constraints.txt))
	@echo "Installing Flower, Ray and fedgen ..."
	@$(call install,--constraint constraints.txt --editable '.[onnx]')
	@touch $@
