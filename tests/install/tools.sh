# shellcheck shell=sh
# Sourced from the repository's root: puts maturin and zig on PATH.
# CARGO_TARGET_DIR and PROFILE choose where and how the scripts beside this one build.
[ -d .tools/packaging ] || python3 -m venv .tools/packaging
.tools/packaging/bin/pip install --quiet --disable-pip-version-check --requirement tests/install/requirements.txt
PATH=$PWD/.tools/packaging/bin:$PATH
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
PROFILE=${PROFILE:-release}
export PATH CARGO_TARGET_DIR PROFILE
