// A JavaScript build is slow, so one holds both the template's plugin.js, unchanged, and the tour.

import { definePlugin, option, type Plugin } from "cuhost";
import template from "./plugin.js";
import tour from "./tour.ts";

let chosen: Plugin;

export default definePlugin({
  ...tour,
  options: { ...template.options, ...tour.options, template: option("Run the template, not the tour", true) },
  start(options) {
    chosen = options.template ? template : tour;
    chosen.start?.(options);
  },
  onBatch: (batch, options) => chosen.onBatch?.(batch, options),
  select: (batch, options) => chosen.select?.(batch, options),
  finish: (options) => chosen.finish?.(options),
  report: (report, options) => chosen.report?.(report, options),
});
