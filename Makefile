PYTHON ?= python3
# The newest NumPy may need a later Python than the oldest does.
NEWEST_PYTHON ?= $(PYTHON)
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
# The build takes LAPACK from this interpreter's scipy-openblas32.
export PYO3_PYTHON := $(BIN)/python
export VIRTUAL_ENV := $(VENV)

.PHONY: test test-platforms memcheck fuzz guards lint demo bench scaling sweep wheel release develop

test: lint develop
	cargo test --locked -p seraplot --all-features
	$(BIN)/pytest -q
	$(BIN)/python tests/cuda_standin/run.py

# PLATFORMS_OPTIONS can hold --all-tests, --only=NAME and pytest's options.
test-platforms: $(VENV)/ready
	$(BIN)/python tools/platforms/check.py $(PLATFORMS_OPTIONS)

# valgrind hides AVX-512 from the program, so this covers the narrower instruction sets.
memcheck: $(VENV)/ready
	cargo test --locked -p seraplot --all-features --test operators \
		--config 'target."cfg(all())".runner = "valgrind --quiet --error-exitcode=1 --leak-check=no"'

# FUZZ_OPTIONS can hold --first=SEED, --count=N, --cells=N or single seeds.
fuzz: develop
	cd tests && $(BIN)/python -m fuzz $(FUZZ_OPTIONS)

# What keeps the kernels and routes quick, checked without a clock. It needs objdump and valgrind.
guards: develop $(VENV)/peers
	$(BIN)/python tools/platforms/loops.py
	$(BIN)/python tools/cache_misses.py
	$(BIN)/python benches/routes.py

lint: $(VENV)/ready
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked -p seraplot -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

demo: develop
	$(BIN)/python examples/demo.py

bench: develop $(VENV)/peers
	$(BIN)/python benches/race.py
	$(BIN)/python benches/race.py --avx2
	$(BIN)/python benches/calls.py
	$(BIN)/python benches/serving.py
	$(BIN)/python benches/serving.py --avx2
	$(BIN)/python benches/streaming.py
	$(BIN)/python benches/weights.py
	$(BIN)/python benches/missing.py
	$(BIN)/python benches/analysis.py
	$(BIN)/python benches/scanpy_race.py

scaling: develop $(VENV)/peers
	$(BIN)/python benches/scaling.py

sweep: develop $(VENV)/peers
	$(BIN)/python benches/sweep.py
	$(BIN)/python benches/random_shapes.py

develop: $(VENV)/ready
	$(BIN)/maturin develop --release --locked

wheel: $(VENV)/ready
	$(BIN)/maturin build --release --locked --out dist

release: $(VENV)/tools
	$(BIN)/python tools/release.py --newest-python $(NEWEST_PYTHON)

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --group dev
	touch $@

$(VENV)/tools: tools/requirements.txt $(VENV)/ready
	$(BIN)/python -m pip install --quiet -r $<
	touch $@

$(VENV)/peers: benches/requirements.txt $(VENV)/ready
	$(BIN)/python -m pip install --quiet -r $<
	touch $@
