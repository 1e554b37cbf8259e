PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test test-slow

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@

# The demo is small enough that a CPU beats a GPU, and so needs no CUDA install.
demo: export JAX_PLATFORMS = cpu
demo: setup
	$(BIN)/python -m harness.run --gin_files=gin/m_iqn.gin --gin_files=gin/envs/classic.gin --base_dir=runs/demo
	$(BIN)/python -m harness.evaluate runs/demo --episodes=20 --video=runs/demo/episode.mp4
	$(BIN)/python -m analysis.report runs/demo --out=runs/demo_report

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses=2

test-slow: setup
	$(BIN)/pytest -m slow
