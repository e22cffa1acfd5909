#!/bin/sh
# Fetches the headers of every CUPTI version, which the layout tables are checked against.
set -eu
.tools/venv/bin/python host/cupti/tools/headers.py
