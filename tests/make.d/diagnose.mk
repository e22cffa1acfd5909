lint::
	.tools/venv/bin/clang-format --dry-run --Werror --style=file:tests/standin/.clang-format examples/planted/*.cu
