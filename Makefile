UV := .tools/bin/uv
READY := .venv/.ready

.PHONY: run test test-faults lint install constraints

run: $(READY)
	.venv/bin/transprompt fit examples/films examples/gadgets examples/restaurants --unseen examples/hotels \
		--config examples/cluster.yaml --out runs/example --overwrite
	.venv/bin/transprompt predict runs/example/hotels --text "The room was spotless and the staff were kind."

test: $(READY)
	.venv/bin/pytest

test-faults: $(READY)
	.venv/bin/pytest -m faults

lint: $(READY)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

install: $(READY)

# Moves every library to its latest release.
constraints: $(UV)
	$(UV) pip compile --quiet pyproject.toml --all-extras --group dev --group benchmarks --universal --upgrade \
		--python-version $(shell cat .python-version) --no-header --no-annotate --output-file constraints.txt

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

$(READY): pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv \
		--editable ".[cluster]" --group dev --constraints constraints.txt
	touch $@
