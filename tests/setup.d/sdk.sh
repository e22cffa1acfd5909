#!/bin/sh
# Node.js, for JavaScript plugins, and the linters for JavaScript and TypeScript.
set -eu

need_program npm "nodejs npm" nodejs
if [ ! -x .tools/node/node_modules/.bin/biome ]; then
  npm install --prefix .tools/node --ignore-scripts --no-audit --no-fund --loglevel=error \
    @biomejs/biome@2.6.11 typescript@7.1.2
fi
