// Runs Perfetto's trace processor, which is built as a web worker: RPC requests on stdin, replies on stdout.
// Usage: node trace_processor.mjs FOLDER
import { readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { buffer } from "node:stream/consumers";
import { runInThisContext } from "node:vm";

const folder = process.argv[2];
const requests = new Uint8Array(await buffer(process.stdin));

Object.assign(globalThis, {
  self: globalThis,
  location: { href: "file:///" },
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(_method, url) {
      this.response = readFileSync(join(folder, url));
    }
    send() {}
  },
});
// The engine refuses to start where it can tell that it is under Node.
runInThisContext(`(function (process) {${readFileSync(join(folder, "engine_bundle.js"), "utf8")}\n})()`);

const port = { postMessage: (reply) => process.stdout.write(reply) };
globalThis.onmessage({ data: port });
setImmediate(() => port.onmessage({ data: requests }));
