#!/bin/sh
# Builds the wheel. Zig links it against glibc 2.28, whatever this machine has.
set -eu
. tools/packaging.sh

rm -f "$CARGO_TARGET_DIR"/wheels/cuhost-*.whl
maturin build --zig --profile "$PROFILE" --out "$CARGO_TARGET_DIR/wheels"
