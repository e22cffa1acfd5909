#!/bin/sh
# The real programs that read cuhost's reports in tests: a browser, a terminal and Prometheus.
set -eu

need_program chromium chromium
need_program tmux tmux tmux

# Installing Debian's package would also start a server, so it is only unpacked.
if ! command -v apt-get >/dev/null; then
  need_program prometheus prometheus prometheus
elif [ ! -x .tools/prometheus/usr/bin/prometheus ]; then
  [ "$(id -u)" != 0 ] || apt-get update -qq
  mkdir -p .tools/prometheus
  (cd .tools/prometheus && apt-get download -qq prometheus && dpkg-deb --extract prometheus_*.deb . && rm prometheus_*.deb)
fi
