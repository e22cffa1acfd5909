#!/bin/sh
# Usage: tests/fuzz/run.sh SECONDS TARGET...
set -eu
cd "$(dirname "$0")"
seconds=$1
shift

# The manual's examples seed the scenario target.
mkdir -p corpus/scenario
awk '/^```/ { file = /scenario/ ? "corpus/scenario/manual-" NR : ""; next } file { print > file }' ../../docs/reference/scenarios.md

for target; do
    cargo +nightly fuzz run --fuzz-dir . --codegen-units 16 "$target" -- -max_total_time="$seconds" -timeout=20 -len_control=10
done
