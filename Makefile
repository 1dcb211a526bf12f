# Each target sets up what it needs in .venv. Python 3.11 or later and a C compiler must be there.
PYTHON ?= python3
BIN := .venv/bin
CORE := pyproject.toml build_ffi.py $(shell find c_src -type f)

.PHONY: demo test lint docs sanitize fuzz platforms installs clean

demo: .venv/has-demo
	$(BIN)/ntnindex demo $(if $(PHOTOS),"$$PHOTOS")

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in site/. A broken link or docstring fails the build.
docs: .venv/has-docs
	$(BIN)/mkdocs build --strict

# The kernels' tests again, with the C under ASan and UBSan.
sanitize: .venv/has-test
	$(BIN)/python -m tests.builds.sanitized tests

fuzz: .venv/has-fuzz
	$(BIN)/python -m tests.builds.sanitized fuzz $(SECONDS)

platforms: .venv/has-test
	$(BIN)/python -m tests.builds.platforms

installs: .venv/has-installs
	$(BIN)/python -m tests.builds.installs $(NEWER)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

clean:
	rm -rf .venv build dist site *.egg-info ntnindex/_native/*.so
