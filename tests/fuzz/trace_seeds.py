"""Cuts a torch.profiler trace into small ones in a folder, and prints a libFuzzer dictionary of its words."""

import gzip
import json
import re
import sys
from pathlib import Path

EVENTS_IN_A_SEED = 12

text = gzip.decompress(Path(sys.argv[1]).read_bytes()).decode()
trace = json.loads(text)
events = sorted(trace.pop("traceEvents"), key=lambda event: event["ts"])
for start in range(0, len(events), len(events) // 60):
    seed = {"traceEvents": events[start : start + EVENTS_IN_A_SEED]}
    if start == 0:
        seed |= trace
    Path(sys.argv[2], f"seed-{start}").write_text(json.dumps(seed, separators=(",", ":")))

keys = re.findall(r'"([\w ]+)":', text)
words = ["inf", "-1", "1e300", "9223372036854775", "nccl", "cuda_sync", "Operator", "Call stack", "_Z1fIiEvT_"]
for word in sorted({*keys, *words, *(event.get("cat", "M") for event in events)}):
    print(f'"{word}"')
