// Messages and files.

import * as host from "cuhost:plugin/output@0.1.1";

/** Writes a line to cuhost's stderr under the plugin's name, as `console.log` does. */
export function log(message: string) {
  host.log(String(message));
}

/** Appends to a file in the output folder; the first write creates it. */
export function writeFile(name: string, data: string | Uint8Array) {
  host.writeFile(name, typeof data === "string" ? new TextEncoder().encode(data) : data);
}
