import { definePlugin, key, option, total } from "cuhost";

const kernels = new Map();

export default definePlugin({
  name: "kernel_summary",
  about: "GPU time by kernel.",
  kinds: ["kernel"],
  options: { top: option("How many kernels to list", 20) },
  onBatch(batch) {
    for (const { name, duration } of batch.kernels) {
      if (!kernels.has(name)) kernels.set(name, { name, calls: 0, total_ns: 0 });
      const kernel = kernels.get(name);
      kernel.calls += 1;
      kernel.total_ns += duration ?? 0;
    }
  },
  report(report, { top }) {
    const rows = [...kernels.values()].sort((a, b) => b.total_ns - a.total_ns || (a.name < b.name ? -1 : 1));
    const columns = { name: key(), calls: total("count"), total_ns: total("ns", { worse: "higher" }) };
    report.table("kernels", columns, rows.slice(0, top));
  },
});
