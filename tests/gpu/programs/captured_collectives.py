"""On one rank: a graph with two collectives of 4 MiB, replayed in ten steps. The profiler is on for the last four."""

import torch
import torch.distributed as dist
from torch.cuda import nvtx

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda:0"))
data = torch.ones(1 << 20, device="cuda")
result = torch.empty_like(data)


def communicate() -> None:
    dist.all_gather_into_tensor(result, data)
    dist.all_to_all_single(result, data)


communicate()
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    communicate()

for step in range(10):
    if step == 6:
        torch.cuda.profiler.start()
    with nvtx.range("step"):
        graph.replay()
        torch.cuda.synchronize()
torch.cuda.profiler.stop()

# NCCL does not let go of a communicator while a graph uses it.
del graph
dist.destroy_process_group()
