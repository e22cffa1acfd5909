"""Runs train_step.py's steps inside a range named `measured`.

With `--profile` it runs them under torch.profiler, and prints what that saw of each kernel as JSON.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[3] / "examples/workloads"))
import train_step


def summarize(events):
    backward = [e for e in events if e.get("cat") == "user_annotation" and e["name"] == "backward"]
    launched_in_backward = {
        event["args"]["correlation"]
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver")
        and any(0 <= event["ts"] - span["ts"] <= span["dur"] for span in backward)
    }
    kernels = [event for event in events if event.get("cat") == "kernel"]
    return {
        "calls": Counter(kernel["name"] for kernel in kernels),
        "backward": Counter(k["name"] for k in kernels if k["args"]["correlation"] in launched_in_backward),
        "total_ns": sum(kernel["dur"] for kernel in kernels) * 1000,
    }


def run():
    train_step.median_ms(small, 10)
    train_step.median_ms(large, 3)


torch.manual_seed(0)
small, large = train_step.training_step(256, 4, 64), train_step.training_step(2048, 16, 1024)
if "--profile" in sys.argv:
    run()
    train_step.nvtx = SimpleNamespace(range=torch.profiler.record_function)
    with torch.profiler.profile() as profile:
        run()
    with tempfile.NamedTemporaryFile(suffix=".json") as trace:
        profile.export_chrome_trace(trace.name)
        print(json.dumps(summarize(json.loads(Path(trace.name).read_text())["traceEvents"])))
else:
    run()
    with torch.cuda.nvtx.range("measured"):
        run()
