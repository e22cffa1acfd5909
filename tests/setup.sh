#!/bin/sh
# Installs what the tests and linters need, under .tools where it can. Running it again is quick.
set -eu

# need_program PROGRAM DEBIAN_PACKAGES CONDA_PACKAGE
need_program() {
  command -v "$1" >/dev/null && return
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    # shellcheck disable=SC2086 # There may be several packages.
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $2 >/dev/null
  elif [ -n "${3:-}" ] && command -v micromamba >/dev/null; then
    [ -d .tools/conda ] && verb=install || verb=create
    micromamba "$verb" --yes --quiet --prefix "$PWD/.tools/conda" --override-channels --channel conda-forge "$3"
  else
    echo "The tests need $1. On Debian or Ubuntu: sudo apt-get install $2" >&2
    exit 1
  fi
}

mkdir -p .tools
[ -x .tools/venv/bin/pip ] || python3 -m venv .tools/venv
cat tests/requirements/*.txt >.tools/requirements.wanted
if ! cmp -s .tools/requirements.wanted .tools/requirements.installed; then
  .tools/venv/bin/pip install --quiet --disable-pip-version-check --requirement .tools/requirements.wanted
  cp .tools/requirements.wanted .tools/requirements.installed
fi

for script in tests/setup.d/*.sh; do
  # shellcheck source=/dev/null
  (. "./$script")
done
