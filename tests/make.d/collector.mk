lint::
	.tools/venv/bin/clang-format --dry-run --Werror --style=file:tests/standin/.clang-format \
		tests/collector/*.c tests/gpu/programs/lifecycle.cu
