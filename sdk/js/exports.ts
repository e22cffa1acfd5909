// The module that jco starts from.

// @ts-expect-error: bundle.config.mjs points this name at the project's plugin.
import plugin from "cuhost-project";
import { worldExports } from "./plugin.ts";

export const { lifecycle, filter } = worldExports(plugin);
