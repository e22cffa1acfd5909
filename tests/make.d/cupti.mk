.PHONY: cupti-tables

# After adding a release to host/cupti/tools/headers.py.
cupti-tables: setup
	.tools/venv/bin/python host/cupti/tools/generate.py

lint::
	.tools/venv/bin/clang-format --dry-run --Werror --style=file:tests/standin/.clang-format \
		tests/gpu/programs/everything.cu tests/gpu/programs/utilisation.cu
