.PHONY: bench-ingest capture-soak test-ray

bench-ingest: build
	cargo build --release --locked --package cuhost-capture --example producers
	PYTHONPATH=tests python3 -m bench.ingest target/release/examples/producers

# 200 runs ended by random signals, and millions of launches and ranges that never end.
capture-soak: build
	CUHOST=target/release/cuhost CUHOST_RANDOM_ENDINGS=200 .tools/venv/bin/pytest --capture=no \
		tests/test_launcher.py::test_runs_ended_by_random_signals_have_right_counts tests/slow/soak.py

test-ray: build
	[ -d .tools/ray ] || .tools/venv/bin/pip install --quiet --target .tools/ray ray==2.58.0
	CUHOST=target/release/cuhost .tools/venv/bin/pytest tests/slow/ray_recipes.py
