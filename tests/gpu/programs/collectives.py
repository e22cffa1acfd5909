"""Five rounds of NCCL collectives on one rank. Each tensor holds 2**20 floats."""

import torch
import torch.distributed as dist
from torch.cuda import nvtx

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda:0"))
data = torch.ones(1 << 20, device="cuda")
result = torch.empty_like(data)
for _ in range(5):
    with nvtx.range("step"):
        dist.all_reduce(data)
        # With one rank, only a scaled sum runs a kernel. NCCL copies for the others, or does nothing.
        dist.all_reduce(data, op=dist._make_nccl_premul_sum(0.5))
        dist.broadcast(data, src=0)
        dist.all_gather_into_tensor(result, data)
        dist.reduce_scatter_tensor(result, data)
        dist.all_to_all_single(result, data)
        torch.cuda.synchronize()
dist.destroy_process_group()
