"""A CUDA graph whose kernels keep the NVTX ranges in which they were captured.

cuhost --plugin nvtx_stats --plugin nvtx_filter --opt range=activation --plugin kernel_stats -- python cuda_graph.py
"""

import torch
from torch.cuda import nvtx

data = torch.randn(1024, 1024, device="cuda")
torch.sigmoid(data * data + 1)  # Loads the kernels ahead of the capture.

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    with nvtx.range("polynomial"):
        result = data * data + 1
    with nvtx.range("activation"):
        result = torch.sigmoid(result)

for _ in range(100):
    with nvtx.range("replay"):
        graph.replay()
print(f"mean {result.mean().item():.3f}")
