#!/bin/sh
# Usage: [FUZZ_RUNS=N] tests/fuzz/run.sh SECONDS TARGET...
set -eu
cd "$(dirname "$0")"
seconds=$1
shift
limits="-max_total_time=$seconds -runs=${FUZZ_RUNS:--1} -timeout=20 -len_control=10 -print_final_stats=1"

# Safe Rust needs no sanitizer, and runs many times faster without one.
fuzz_safe_code() {
    target=$1
    shift
    RUSTC_WRAPPER=$PWD/instrument.sh cargo build --release --target-dir target/safe --bin "$target"
    mkdir -p "corpus/$target" "artifacts/$target"
    # shellcheck disable=SC2086
    "target/safe/release/$target" $limits -artifact_prefix="artifacts/$target/" "$@" "corpus/$target"
}

# The manual's examples are the first inputs. Its words and the schema's names make the dictionary.
seed_scenarios() {
    manual=../../docs/reference/scenarios.md
    mkdir -p corpus/scenario
    awk '/^```/ { file = /scenario/ ? "corpus/scenario/manual-" NR : ""; next } file { print > file }' "$manual"
    {
        sed -n 's/^\[kinds\.\([a-z_]*\)\]$/\\x0a\1 /p; s/^\([a-z_]*\) = { type.*/ \1=/p' ../../wit/schema/*.toml
        # shellcheck disable=SC2016
        grep -oE '`[^` "\\]+`' "$manual" | tr -d '`'
        printf '%s\n' '\x0a  ' ' start=null' 4294967295 1000000000000000000 18446744073709551615
    } | sort -u | sed 's/.*/"&"/' >corpus/scenario.dict
}

# A few events of each category of a real trace are the first inputs, and its keys make the dictionary.
seed_traces() {
    mkdir -p corpus/kineto
    python3 trace_seeds.py ../data/imports/train.pt.trace.json.gz corpus/kineto >corpus/kineto.dict
}

for target; do
    case $target in
    recording) fuzz_safe_code recording -max_len=65 ;;
    scenario)
        seed_scenarios
        fuzz_safe_code scenario -max_len=400 -dict=corpus/scenario.dict
        ;;
    kineto)
        seed_traces
        fuzz_safe_code kineto -max_len=6000 -dict=corpus/kineto.dict
        ;;
    nsys) fuzz_safe_code nsys -max_len=200 ;;
    *)
        # shellcheck disable=SC2086
        cargo +nightly fuzz run --fuzz-dir . --codegen-units 16 "$target" -- $limits
        ;;
    esac
done
