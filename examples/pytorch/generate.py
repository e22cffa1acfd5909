"""An unannotated Hugging Face generate loop, on a small Llama with random weights.

cuhost --pytorch --python-lines --plugin diagnose --plugin nvtx_stats -- python generate.py
"""

import time

import torch
from transformers import LlamaConfig, LlamaForCausalLM

TOKENS = 32

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=4096, hidden_size=256, intermediate_size=1024, num_hidden_layers=4, num_attention_heads=4
)
model = LlamaForCausalLM(config).cuda().eval()
prompt = torch.randint(3, config.vocab_size, (1, 16), device="cuda")

for _ in range(5):
    start = time.perf_counter()
    output = model.generate(prompt, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)
    print(f"{output[0, -4:].tolist()} at {(time.perf_counter() - start) / TOKENS * 1e3:.2f} ms a token")
