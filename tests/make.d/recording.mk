.PHONY: bench-replay fuzz

# RECORDINGS names the files to measure. Without it, two workloads are recorded on the GPU first.
bench-replay: build
	PYTHONPATH=tests .tools/venv/bin/python -m bench.replay $(RECORDINGS)

FUZZ_TARGETS ?= recording scenario wire payload
FUZZ_SECONDS ?= 60

# Needs cargo-fuzz and a nightly toolchain. See tests/fuzz/README.md.
fuzz:
	tests/fuzz/run.sh $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# Linting links nothing, so libFuzzer need not be compiled.
lint::
	env cargo fmt --check --manifest-path tests/fuzz/Cargo.toml
	CUSTOM_LIBFUZZER_PATH=target/libunlinked.a cargo clippy --manifest-path tests/fuzz/Cargo.toml --target-dir target -- -D warnings
