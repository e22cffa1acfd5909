"""Host work between steps: `token_of` hashes every word in Python while the GPU waits.

There are 40 steps, whose sequences are 256 to 768 tokens long, so no two in a row take the same time. With `cured`,
tokens are looked up in a table.
"""

import random
import sys

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

CURED = "cured" in sys.argv
WORDS = [f"word-{number:07}" for number in range(4096)]


def token_of(word: str) -> int:
    code = 0
    for letter in word:
        code = (code * 31 + ord(letter)) % len(WORDS)
    return code


random.seed(0)
lengths = random.sample(range(256, 769, 8), 40)
batches = [random.choices(WORDS, k=32 * length) for length in lengths]
table = {word: token_of(word) for word in WORDS}

take_turn()
watch = Stopwatch(warm_up=5, event_type=torch.cuda.Event)
# cuDNN's attention builds a plan for each new length, which would be a second problem.
torch.backends.cuda.enable_cudnn_sdp(False)

with torch.device("cuda"):
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0.0, batch_first=True) for _ in range(3)]
    model = nn.Sequential(nn.Embedding(len(WORDS), 1024), *layers, nn.Linear(1024, len(WORDS))).bfloat16()
model[0].requires_grad_(False)
optimizer = torch.optim.AdamW(model[1:].parameters(), lr=1e-4, fused=True)

for words in batches:
    watch.start_step()
    tokens = [table[word] for word in words] if CURED else [token_of(word) for word in words]
    ids = torch.tensor(tokens).pin_memory().cuda(non_blocking=True)
    logits = model(ids.view(32, -1))
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), ids)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"loss {loss.item():.4f}")
watch.report()
