"""Launch-bound: a small Llama answers six requests of different lengths, token by token.

A step is one token, and there are 120. Each request's first step also reads the prompt. The GPU is mostly idle because
the kernels are tiny: the `.item()` for each token costs little beside that. There is no cured twin.
"""

import torch
from stopwatch import Stopwatch, take_turn
from transformers import LlamaConfig, LlamaForCausalLM

take_turn()
tokens = Stopwatch(warm_up=12)
requests = Stopwatch(warm_up=1)
# cuDNN's attention builds a plan for each new length, which would be a second problem.
torch.backends.cuda.enable_cudnn_sdp(False)

config = LlamaConfig(
    hidden_size=1024, intermediate_size=4096, num_hidden_layers=3, num_attention_heads=8, num_key_value_heads=8
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config).to(torch.bfloat16).eval()


@torch.no_grad()
def answer(prompt_length: int, answer_length: int) -> list[int]:
    ids = torch.randint(config.vocab_size, (1, prompt_length), device="cuda")
    cache = None
    reply = []
    for _ in range(answer_length):
        tokens.start_step()
        output = model(input_ids=ids, past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        ids = output.logits[:, -1:].argmax(-1)
        reply.append(ids.item())
    return reply


for prompt_length, answer_length in [(64, 12), (200, 31), (32, 9), (120, 26), (16, 17), (90, 25)]:
    requests.start_step()
    answer(prompt_length, answer_length)

tokens.report(requests=requests)
