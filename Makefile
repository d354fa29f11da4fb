PYTHON ?= python3
BIN := .venv/bin
PINNED := --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# Only what is imported gets compiled, and is kept for the next worker or process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo quick test lint

install: .venv/installed

# uv is several times quicker than pip, but reads none of its settings. So pip chooses the build of torch, and takes
# over where uv fails.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install $(PINNED) --no-compile uv
	$(BIN)/pip download $(PINNED) --no-deps --dest .venv/torch torch
	$(BIN)/uv pip install $(PINNED) --python .venv --find-links .venv/torch --editable '.[dev]' || \
		$(BIN)/pip install $(PINNED) --no-compile --editable '.[dev]'
	rm -r .venv/torch
	touch $@

demo: install
	rm -rf build/demo
	$(BIN)/cem demo --out build/demo

quick: install
	$(PYTEST) -m 'not slow'

test: install
	$(PYTEST) --durations 25

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
