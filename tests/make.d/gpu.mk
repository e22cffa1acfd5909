.PHONY: bench bench-gpu

# One at a time, whatever --jobs says, since each needs an idle machine.
bench: setup
	$(MAKE) --jobs 1 bench-gpu bench-ingest bench-plugins bench-replay bench-plugin-start

# BENCH picks parts and options: make bench-gpu BENCH="storm --scale 3"
bench-gpu: build
	PYTHONPATH=tests python3 -m bench $(BENCH)
