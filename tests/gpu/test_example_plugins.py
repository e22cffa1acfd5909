"""The example plugin of each language, live. One that is already built is used as it is."""


def test_every_language_gives_the_table_of_kernel_stats(cuhost, nvcc, root):
    plugins = []
    for language in ("rust", "python", "js", "c"):
        wasm = root / "examples/plugins" / language / "kernel_summary.wasm"
        if not wasm.exists():
            cuhost.run("plugin", "build", wasm.parent, timeout=1200)
        plugins += ["--plugin", wasm]
    report = cuhost.trace(*plugins, "--plugin", "kernel_stats", "--", nvcc("examples/cuda/saxpy.cu"))
    *examples, _ = report["plugins"]
    expected = [
        {key: row[key] for key in ("name", "calls", "total_ns")} for row in report.rows("kernel_stats", "kernels")
    ]
    assert sorted(row["calls"] for row in expected) == [1, 10, 10]
    assert [plugin["tables"][0]["rows"] for plugin in examples] == [expected] * 4
