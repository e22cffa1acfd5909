from collections import Counter

from cuhost import Batch, Kernel, Plugin, Report, key, option, total


class Summary(Plugin):
    """GPU time by kernel."""

    name = "kernel_summary"
    kinds = (Kernel,)
    top = option("How many kernels to list", default=20)
    calls = Counter[str]()
    total_ns = Counter[str]()

    def on_batch(self, batch: Batch) -> None:
        for kernel in batch.kernels:
            self.calls[kernel.name] += 1
            self.total_ns[kernel.name] += kernel.duration or 0

    def report(self, report: Report) -> None:
        names = sorted(self.calls, key=lambda name: (-self.total_ns[name], name))[: self.top]
        columns = {"name": key(), "calls": total("count"), "total_ns": total("ns", worse="higher")}
        report.table("kernels", columns, [(name, self.calls[name], self.total_ns[name]) for name in names])
