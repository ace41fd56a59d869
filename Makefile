# Each target makes its own environment, and makes it again when pyproject.toml changes.
PYTHON ?= python3
# torchcodec needs FFmpeg's shared libraries, and the rewrite benchmark the ffmpeg program.
FFMPEG ?= $(CURDIR)/.venv-ffmpeg

.PHONY: demo test lint docs benchmark

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: .venv/ready
	.venv/bin/python -m pytest -n 2 --dist worksteal

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict sampletables
	.venv/bin/lint-imports

docs: .venv/ready
	.venv/bin/python docs/make_api.py

benchmark: .venv-benchmark/ready $(FFMPEG)/bin/ffmpeg
	PATH="$(FFMPEG)/bin:$$PATH" LD_LIBRARY_PATH="$(FFMPEG)/lib" .venv-benchmark/bin/python -m benchmarks $(NAME)

$(FFMPEG)/bin/ffmpeg:
	micromamba create --yes --quiet --prefix "$(FFMPEG)" --channel conda-forge ffmpeg=8

.venv/ready: EXTRAS = [dev]
.venv-benchmark/ready: EXTRAS = [benchmark]
%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@
