#!/bin/sh
# Fetches the NVIDIA headers that the stand-in driver and CUPTI are compiled against, and builds them.
set -eu

fetch_headers() {
  folder=.tools/standin/$1
  shift
  [ -d "$folder" ] && return
  rm -rf "$folder.part"
  .tools/venv/bin/pip install --quiet --disable-pip-version-check --no-deps --target "$folder.part" "$@"
  find "$folder.part" -type d -name lib -prune -exec rm -r {} +
  mv "$folder.part" "$folder"
}

fetch_headers cuda nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-nvtx==13.0.85
fetch_headers cupti-12.9 nvidia-cuda-cupti-cu12==12.9.79
fetch_headers cupti-13.0 nvidia-cuda-cupti==13.0.85
fetch_headers cupti-13.5 nvidia-cuda-cupti==13.5.76
make --silent --jobs 2 --directory tests/support/standin
