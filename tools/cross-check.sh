#!/bin/sh
# Checks that cuhost compiles for Arm Linux and, without live capture, for macOS. Zig compiles the C parts.
set -eu
. tools/packaging.sh

check() {
  target=$1
  shift
  rustup target list --installed | grep -qx "$target" || rustup target add "$target"
  cargo-zigbuild check --locked --package cuhost --profile "$PROFILE" --target "$target" "$@"
}

check aarch64-unknown-linux-gnu
check aarch64-apple-darwin --no-default-features
