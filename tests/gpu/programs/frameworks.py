"""Launches a known number of kernels through the framework named on the command line."""

import multiprocessing
import sys

import numpy as np

DATA = np.ones(1024, dtype=np.float32)


def run_cupy(launches=100):
    import cupy

    twice = cupy.RawKernel('extern "C" __global__ void twice(float *x) { x[threadIdx.x] *= 2; }', "twice")
    x = cupy.asarray(DATA)
    for _ in range(launches):
        twice((1,), (1024,), (x,))
    for _ in range(7):
        x = cupy.sqrt(x)
    assert x.get()[0] > 1


def run_triton():
    import torch
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks a kernel's names up in its module.

    @triton.jit
    def increment(pointer):
        at = pointer + tl.arange(0, 1024)
        tl.store(at, tl.load(at) + 1)

    x = torch.from_numpy(DATA).cuda()
    for _ in range(50):
        increment[(1,)](x)
    assert x.cpu()[0] == 51


def run_jax():
    import jax

    step = jax.jit(lambda x: x * 1.0 + 1)
    x = jax.device_put(DATA)
    for _ in range(40):
        x = step(x)
    assert np.asarray(x)[0] == 41


def run_numba():
    np.row_stack = np.vstack  # numba-cuda still refers to this alias, which NumPy 2.5 removed.
    from numba import cuda

    @cuda.jit
    def increment(x):
        x[cuda.grid(1)] += 1

    x = cuda.to_device(DATA)
    for _ in range(30):
        increment[4, 256](x)
    assert x.copy_to_host()[0] == 31


def run_forked():
    import cupy  # noqa: F401  (imported before the fork, as in a data loader)

    workers = [multiprocessing.get_context("fork").Process(target=run_cupy, args=(n,)) for n in (10, 20, 30)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0


globals()[f"run_{sys.argv[1]}"]()
