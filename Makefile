PYTHON ?= python$(shell cat .python-version)
DATA ?= demo
BIN := .venv/bin
INSTALLER ?= $(BIN)/python -m pip
RUN := work_dirs/demo-$(shell date +%Y%m%d-%H%M%S)
PRINT_DATA_ROOT := import sys; from insulator_plugin.datasets.spec import DatasetSpec; \
	print(DatasetSpec(sys.argv[1]).read_annotations().root)

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: setup.py .python-version $(wildcard requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(INSTALLER) install --quiet --editable '.[dev]'
	touch $@

node_modules: package.json package-lock.json
	npm ci --no-audit --no-fund
	touch $@

demo: install
	$(BIN)/insulator train ac_yolo_s --data "$(DATA)" --minutes 3 --image-size 256 --work-dir $(RUN)
	$(BIN)/insulator test $(RUN)/config.py $(RUN)/best.pth
	$(BIN)/insulator export $(RUN)/config.py $(RUN)/best.pth --out $(RUN)/model.onnx
	$(BIN)/insulator-inspect "$$($(BIN)/python -c '$(PRINT_DATA_ROOT)' "$(DATA)")" --model $(RUN)/model.onnx --out $(RUN)/report

# One worker for each core, with one thread each: more threads than cores slow torch down several times.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# Windows and macOS differ in the standard library, so their checks skip the other libraries' types, without which
# overloads cannot be resolved. mypy discards a cache that was written for another platform, so each has its own.
lint: install node_modules
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux
	printf '%s\n' win32 darwin | xargs -P 2 -I {} $(BIN)/mypy --platform {} --cache-dir .mypy_cache/{} \
		--no-site-packages --disable-error-code call-overload
