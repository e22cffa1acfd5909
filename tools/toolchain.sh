#!/bin/sh
# Makes sure of a Rust that can build for WebAssembly: the one installed, else conda-forge's in .tools/rust.
set -eu

target=wasm32-unknown-unknown

has_target() {
  command -v rustc >/dev/null && [ -d "$(rustc --print target-libdir --target $target)" ]
}

has_target && exit
if command -v rustup >/dev/null && rustup target add $target && has_target; then
  exit
fi
for conda in micromamba mamba conda; do
  if command -v $conda >/dev/null; then
    exec $conda create --yes --quiet --prefix "$PWD/.tools/rust" --override-channels --channel conda-forge \
      rust=1.96.0 rust-std-$target=1.96.0
  fi
done
echo "cuhost needs Rust 1.95 or later with the $target target." >&2
echo "Install rustup (https://rustup.rs) or micromamba, and run this again." >&2
exit 1
