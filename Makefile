PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test test-slow

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements.txt
	touch $@

# The demo is small enough that a CPU beats a GPU, and so needs no CUDA install.
# With one loss for both agents, Munchausen is their only difference.
demo: export JAX_PLATFORMS = cpu
demo: setup
	$(BIN)/python -m runners.suite --agents=dqn,m_dqn --envs=CartPole-v1,Acrobot-v1 --seeds=0-3 \
		--gin_files=gin/envs/classic.gin --gin_bindings="ScalarHead.loss='squared'" --base_dir=runs/demo
	$(BIN)/python -m analysis.report runs/demo --last=5 --out=runs/demo_report

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses=2

test-slow: setup
	$(BIN)/pytest -m slow
