// How jco's bundler joins the SDK to a project. It runs in the project's folder.

import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

const sdkFile = (name) => fileURLToPath(new URL(name, import.meta.url));

export default {
  external: [/^cuhost:/],
  resolve: {
    alias: {
      cuhost: sdkFile("index.ts"),
      "cuhost-project": resolve(existsSync("plugin.ts") ? "plugin.ts" : "plugin.js"),
    },
  },
};
