#!/bin/sh
# A RUSTC_WRAPPER that adds libFuzzer's coverage counters to cuhost's own crates, and to no others.
set -eu
case ${CARGO_PKG_NAME:-} in
cuhost-*)
    exec "$@" -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=3 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table
    ;;
*) exec "$@" ;;
esac
