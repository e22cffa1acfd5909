.PHONY: wheel install-test cross-check

# docs/guide/install.md describes these three. Each rebuilds every dependency.
wheel:
	tests/install/wheel.sh

install-test: setup wheel
	.tools/venv/bin/pytest tests/install/check_installs.py

cross-check:
	tests/install/cross-check.sh
