#!/bin/sh
# At a release, freezes small plugins, their inputs and their reports under tests/compat/VERSION.
# Run it from the repository's root, after `make build`.
set -eu

cuhost=${CUHOST:-target/release/cuhost}
release=tests/compat/$("$cuhost" --version | cut -d ' ' -f 2)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$release" "$release/rust" "$release/c" "$release/tour"
cp host/scaffold/template/tests/saxpy.cuhost tests/support/tour/tour.scenario "$release"

# Rust's is a core module, which carries the whole WIT. The others are components.
"$cuhost" plugin new "$scratch/summary" --lang rust
(cd "$scratch/summary" && cargo build --release --target wasm32-unknown-unknown)
cp "${CARGO_TARGET_DIR:-$scratch/summary/target}/wasm32-unknown-unknown/release/summary.wasm" "$release/rust/core.wasm"
"$cuhost" plugin new "$scratch/c" --lang c
mkdir "$scratch/tour"
grep -v future tests/support/tour/c/plugin.c > "$scratch/tour/plugin.c"
for name in c tour; do
  "$cuhost" plugin build "$scratch/$name"
  cp "$scratch/$name/$name.wasm" "$release/$name"
done

echo 'name = "core"' > "$release/rust/plugin.toml"
for name in rust c; do
  printf '[tests.saxpy]\ninputs = ["../saxpy.cuhost"]\n' >> "$release/$name/plugin.toml"
done
cat > "$release/tour/plugin.toml" <<'END'
[tests.filtered]
inputs = ["../tour.scenario"]
args = ["--opt", "inside=step", "--opt", "min_ns=1000000", "--opt", "tag=a", "--plugin", "../c/c.wasm"]
END
for name in rust c tour; do
  "$cuhost" plugin test --update "$release/$name"
done
