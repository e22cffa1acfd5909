.PHONY: bench-plugin-start

bench-plugin-start: build
	python3 tests/bench/plugin_start.py

lint::
	.tools/node/node_modules/.bin/biome ci --colors=off --error-on-warnings
	.tools/node/node_modules/.bin/tsc --project tests/sdk
	.tools/venv/bin/mypy --config-file= --strict --cache-dir .tools/mypy-sdk sdk/python examples/plugins/python/plugin.py
	.tools/venv/bin/clang-format --dry-run --Werror --style=file:tests/sdk/.clang-format \
		sdk/c/* examples/plugins/c/plugin.c tests/sdk/c/plugin.c
