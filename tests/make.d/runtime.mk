.PHONY: bench-plugins

WASM := target/embedded/wasm32-unknown-unknown/plugin

bench-plugins: build
	env cargo run --release --locked --package cuhost-runtime --example wasm_against_native $(WASM)/kernel_stats.wasm
	env cargo build --release --locked --package cuhost-capture --example producers
	env cargo build --locked --package unruly --profile plugin --target wasm32-unknown-unknown --target-dir target/embedded
	PYTHONPATH=tests python3 -m bench.spool target/release/examples/producers $(WASM)/unruly.wasm
