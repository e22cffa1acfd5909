"""Uses all of the Python SDK."""

import cuhost
from cuhost import Batch, CopyDirection, Kernel, Report, Row, Table, key, label, measure, total


class Tour(cuhost.Plugin):
    """A tour of the SDK."""

    name = "tour"
    version = "1.2.3"
    needs_interface = "0.1.0"
    kinds = (Kernel, cuhost.MemoryCopy)

    inside = cuhost.optional_option("Keep this range")
    min_ns = cuhost.option("Keep kernels this long", default=0)
    scale = cuhost.optional_option("A number to report", float)
    loud = cuhost.option("Whether to log", default=True)
    tag = cuhost.repeated_option("Evidence to add", str)
    notes = cuhost.file_option("Text to copy")
    fail = cuhost.option("How to fail", default="never")

    def start(self):
        self.kernels = []
        self.copies = []
        self.values = []
        self.blocks = 0
        self.watermark = 0
        for kind in (cuhost.Range, cuhost.RangeField):
            cuhost.subscribe(kind, required=False)
        for kind in (cuhost.ApiCall, cuhost.ApiParameter):
            cuhost.subscribe(kind, functions=["cuMemAlloc*"])
        cuhost.limit_columns(cuhost.MemoryCopy, ["direction", "bytes"])
        cuhost.subscribe_metrics(["sm__cycles_active.avg"], interval_ns=1_000_000)
        if self.loud:
            cuhost.log("started")

    def on_batch(self, batch: Batch):
        if self.fail == "plainly":
            raise cuhost.PluginError("asked to fail")
        assert batch.watermark >= self.watermark
        self.watermark = batch.watermark
        assert ("kernel" in [table.kind for table in batch]) == (len(batch.kernels) > 0)
        self.read_kernels(batch.kernels)
        for copy in batch.copies:
            self.copies.append((copy.direction, copy.direction == CopyDirection.HOST_TO_DEVICE, copy.bytes / 4096))
        for nvtx_range in batch.ranges:
            self.values += [(nvtx_range.name, field.name, field.value) for field in nvtx_range.fields]
        for call in batch.api_calls:
            self.values += [(value.parent.name, value.name, value.value) for value in call.parameters]
        for sample in batch.metric_samples:
            self.values += [(f"{sample.duration} ns", metric.name, metric.value) for metric in sample.values]

    def read_kernels(self, kernels: Table[Kernel]):
        self.blocks += sum(kernels.column(Kernel.grid_x))
        for index, kernel in enumerate(kernels):
            assert isinstance(kernel, Row)
            assert kernel == kernels[index]
            path = "<".join(scope.name for scope in kernel.scopes)
            self.kernels.append((kernel.to_dict()["name"], kernel.start, kernel.duration, path))

    def select(self, batch: Batch):
        if self.inside is not None:
            batch.keep_scopes(lambda scope: scope.name == self.inside)
        if self.min_ns:
            batch.kernels.keep(lambda kernel: (kernel.duration or 0) >= self.min_ns)

    def finish(self):
        if self.notes is not None:
            cuhost.write_file("notes.txt", f"{len(self.kernels)} kernels\n")
            cuhost.write_file("notes.txt", self.notes.encode())

    def report(self, report: Report):
        times = {"start": label("ns", detail=True), "ns": total("ns", worse="higher")}
        report.table("kernels", {"name": key(), **times, "path": label()}, self.kernels)
        report.chart("bar", "name", "ns")
        columns = {"direction": key(), "upload": label(), "pages": measure("ratio", worse="lower", detail=True)}
        report.table("copies", columns, self.copies)
        values = sorted(self.values, key=lambda row: row[:2])
        report.table("values", {"owner": key(), "name": key(), "value": label()}, values)
        report.finding(
            "error" if self.fail == "check" else "info",
            "seen",
            f"{len(self.kernels)} kernels",
            tags="+".join(self.tag),
            scale=self.scale or 0,
            blocks=(self.blocks, "count"),
        )
