# `make demo` and `make test` set up all that they need, under .tools and target.

export PATH := $(CURDIR)/.tools/rust/bin:$(PATH):$(CURDIR)/.tools/conda/bin

VENV := .tools/venv/bin
PYTEST ?= python3 -m pytest

.PHONY: demo build build-tests test lint generate setup toolchain gpu-test

# Live where there is a GPU and nvcc, else from a recording of the same program.
demo: build
	@if command -v nvcc >/dev/null && nvidia-smi -L >/dev/null 2>&1; then \
		nvcc -O2 -arch=native examples/cuda/saxpy.cu -o target/saxpy && \
		target/release/cuhost --plugin kernel_stats.wasm --plugin nvtx_stats.wasm -- target/saxpy; \
	else \
		echo "No GPU or no nvcc: replaying a recording of examples/cuda/saxpy.cu."; \
		target/release/cuhost replay examples/recordings/saxpy.cuhost --plugin kernel_stats.wasm --plugin nvtx_stats.wasm; \
	fi

build: toolchain
	env cargo build --release --locked

# Set-up mostly waits for downloads, so it runs beside the build.
test:
	$(MAKE) --jobs 2 setup build-tests
	env cargo test --workspace --locked
	$(VENV)/pytest tests --ignore tests/gpu -n 2 --dist loadgroup

# --all-targets builds the binary with the same features as the tests, so that dependencies compile once.
build-tests: toolchain
	env -u MAKEFLAGS -u MFLAGS cargo build --workspace --all-targets --locked

# Needs a GPU, nvcc, and a Python with pytest, pytest-xdist and the frameworks that tests/gpu/README.md lists.
gpu-test: export CUHOST ?= $(CURDIR)/target/release/cuhost
gpu-test: $(if $(CUHOST),,build)
	$(PYTEST) tests/gpu -n 8 -m "not timing"
	$(PYTEST) tests/gpu -m timing

lint:: setup
	env cargo fmt --all --check
	env cargo clippy --workspace --all-targets --locked -- -D warnings
	env cargo clippy --package cuhost-sdk --package unruly --target wasm32-unknown-unknown --locked -- -D warnings
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	git ls-files '*.c' '*.cpp' '*.cu' '*.h' ':!sdk' ':!tests/sdk' ':!examples/plugins' ':!examples/workloads' | \
		xargs $(VENV)/clang-format --dry-run --Werror --style=file:tests/standin/.clang-format
	git ls-files '*.sh' .ci/run | xargs $(VENV)/shellcheck

generate: toolchain
	env cargo run --package cuhost-codegen

toolchain:
	@env -u MAKEFLAGS -u MFLAGS sh tests/toolchain.sh

setup: toolchain
	env -u MAKEFLAGS -u MFLAGS sh tests/setup.sh

include tests/make.d/*.mk
