PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-tutorial lint bench docs arm-runtime

demo: $(VENV)/.with-test
	mkdir -p build
	$(BIN)/netkiln compile examples/digits -o build/digits.vmfb
	$(BIN)/python examples/digits/classify.py build/digits.vmfb

test: $(VENV)/.with-test
	$(BIN)/lit --succinct --verbose test
	$(BIN)/pytest --quiet --numprocesses auto -m "not slow and not online"

# More of the same: more importers' cases compiled, other vector widths and other devices.
test-slow: $(VENV)/.with-test
	$(BIN)/pytest --quiet --numprocesses auto -m slow

# It installs packages in a fresh environment, and fetches a model from Hugging Face.
test-tutorial: arm-runtime
	$(BIN)/pytest --quiet test/test_tutorial.py

lint: $(VENV)/.with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --package netkiln
	$(BIN)/mypy tools examples
	$(BIN)/lint-imports

bench: $(VENV)/.with-bench
	$(BIN)/python tools/export_models.py build/models
	$(BIN)/python tools/benchmark.py --chart build/ratios.png
	$(BIN)/python tools/benchmark_calls.py
	$(BIN)/python tools/benchmark_frames.py
	$(BIN)/python tools/benchmark_embeddings.py

docs: $(VENV)/.with-test
	$(BIN)/python tools/generate_docs.py

# IREE's runtime for 64-bit Arm, which the tests run under qemu-user.
arm-runtime: $(VENV)/.with-test
	$(BIN)/pip install --quiet --upgrade --no-deps --only-binary :all: --target build/aarch64 \
	  --platform manylinux_2_28_aarch64 $$($(BIN)/pip freeze | grep -i '^iree.base.runtime==')

# The environment, with one of pyproject.toml's extras.
$(VENV)/.with-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
