from collections import Counter

from cuhost import Batch, Kernel, Plugin, Report, key, option, total

calls, total_ns = Counter[str](), Counter[str]()


class Summary(Plugin):
    """GPU time by kernel."""

    name = "kernel_summary"
    kinds = (Kernel,)
    top = option("How many kernels to list", default=20)

    def on_batch(self, batch: Batch) -> None:
        for kernel in batch.kernels:
            calls[kernel.name] += 1
            total_ns[kernel.name] += kernel.duration or 0

    def report(self, report: Report) -> None:
        names = sorted(calls, key=lambda name: (-total_ns[name], name))[: self.top]
        columns = {"name": key(), "calls": total("count"), "total_ns": total("ns", worse="higher")}
        report.table("kernels", columns, [(name, calls[name], total_ns[name]) for name in names])
