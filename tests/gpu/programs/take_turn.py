"""Imports PyTorch, which is slow, and then runs a script once no other holds the lock: take_turn.py LOCK SCRIPT..."""

import fcntl
import runpy
import sys

import torch._dynamo  # noqa: F401 (optimizers import it)

lock_path, *sys.argv = sys.argv[1:]
if "generate" in sys.argv[0]:
    from transformers import LlamaForCausalLM  # noqa: F401
with open(lock_path, "w") as lock:
    fcntl.lockf(lock, fcntl.LOCK_EX)
    runpy.run_path(sys.argv[0], run_name="__main__")
