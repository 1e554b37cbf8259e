PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
CUDA ?= cuda12
COMPILER := .venv/cuda-compiler

# Packages are installed uncompiled. Without bytecode, each command would take twice as long to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-thorough test-slow test-gpu test-on-gpu test-for-h100

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements.txt
	$(BIN)/pip install --quiet --no-compile --no-deps \
		$$($(BIN)/python -c 'from harness.host import extras; print(*extras.WITHOUT_DEPENDENCIES.values())')
	touch $@

# The demo is small enough that a CPU beats a GPU, and so needs no CUDA install.
# With one loss for both agents, Munchausen is their only difference.
demo: export JAX_PLATFORMS = cpu
demo: setup
	$(BIN)/python -m runners.suite --agents=dqn,m_dqn --envs=CartPole-v1,Acrobot-v1 --seeds=0-4 \
		--gin_files=gin/envs/classic.gin --gin_bindings="ScalarHead.loss='squared'" --base_dir=runs/demo
	$(BIN)/python -m analysis.report runs/demo --last=5 --out=runs/demo_report

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses=2 -m 'not slow and not thorough'

test-thorough: setup
	$(BIN)/pytest --numprocesses=2 -m 'not slow and thorough'

test-slow: setup
	$(BIN)/pytest -m slow

test-gpu: $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU '),test-on-gpu,test-for-h100)

# After the installs, the tests and the benchmark share 8 minutes.
test-on-gpu: setup
	$(BIN)/pip install --quiet -e ".[$(CUDA)]"
	mkdir -p runs
	start=$$(date +%s); \
	timeout 270 $(BIN)/pytest -v tests/gpu/test_on_gpu.py; tested=$$?; \
	$(BIN)/python -m runners.bench --mode=short --out=runs/bench-$$start.json \
		--seconds=$$((start + 480 - $$(date +%s))) && exit $$tested

test-for-h100: $(COMPILER)/installed
	PYTHONPATH=$(CURDIR)/$(COMPILER) $(BIN)/pytest --numprocesses=2 tests/gpu/test_for_h100.py

# It stands apart from the other packages, where JAX would look for a GPU at each start.
$(COMPILER)/installed: $(INSTALLED)
	rm -rf $(COMPILER)
	version=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)'); \
	$(BIN)/pip install --quiet --no-compile --no-deps --target=$(COMPILER) \
		jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version \
		nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88
	touch $@
