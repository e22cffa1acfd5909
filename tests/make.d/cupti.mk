.PHONY: cupti-tables

# After adding a release to host/cupti/tools/headers.py.
cupti-tables: setup
	.tools/venv/bin/python host/cupti/tools/generate.py
