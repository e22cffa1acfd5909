.PHONY: bench

# BENCH picks parts and options: make bench BENCH="storm --rounds 3"
bench: build
	PYTHONPATH=tests python3 -m bench $(BENCH)

lint::
	.tools/venv/bin/clang-format --dry-run --Werror --style=file:tests/standin/.clang-format \
		tests/standin/*.cpp tests/standin/*.h examples/cuda/*.cu tests/gpu/programs/soak.cu
