ifeq ($(OS),Windows_NT)
$(error Throughline does not run on Windows itself. Run `wsl --install`, and install Throughline inside WSL)
endif

BIN := .venv/bin
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin

.PHONY: run install test lint wheels pins reference

run: .venv/installed
	$(BIN)/throughline up

install: .venv/installed

test: .venv/installed
	$(BIN)/pytest -n 3 --dist worksteal

lint: .venv/installed wheels
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Fails if a pin has no wheel for a supported platform.
wheels: .venv/installed
	for platform in $(PLATFORMS); do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile --quiet --only-binary :all: --python-platform $$platform \
			--python-version $(shell cat .python-version) requirements.txt >/dev/null || exit; \
	done

# Run after changing a command or a setting.
reference: .venv/installed
	$(BIN)/python docs/reference.py

# Run after changing the dependencies in pyproject.toml.
pins: .venv/installed
	$(BIN)/uv pip compile --quiet --universal --python-version $(shell cat .python-version) --all-extras \
		--no-header --no-annotate pyproject.toml --output-file requirements.txt

.venv/installed: .python-version pyproject.toml requirements.txt
	@echo "Installing into .venv, which takes about a minute."
	@scripts/create-venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --requirement requirements.txt
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --editable .
	@touch $@
