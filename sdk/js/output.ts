// Messages and files.

import * as host from "cuhost:plugin/output@0.1.0";

function show(value: unknown): string {
  if (typeof value !== "object" || value instanceof Error) return String(value);
  return JSON.stringify(value, (_, member) => (typeof member === "bigint" ? String(member) : member));
}

/** Writes a line to cuhost's stderr under the plugin's name, as `console.log` does. */
export function log(...values: unknown[]) {
  host.log(values.map(show).join(" "));
}

/** The bundler puts this in place of the global `console`. */
export const console = { log, info: log, warn: log, error: log, debug: log };

/** Appends to a file in the output folder; the first write creates it. */
export function writeFile(name: string, data: string | Uint8Array) {
  host.writeFile(name, typeof data === "string" ? new TextEncoder().encode(data) : data);
}
