"""Pageable copies: a CuPy loop takes its image to the host and back, only to clip it with NumPy.

There are 40 steps, each of which ends by reading one number. With `cured`, CuPy clips the image on the GPU.
"""

import sys

import cupy
import numpy
from stopwatch import Stopwatch, take_turn

CURED = "cured" in sys.argv

take_turn()
watch = Stopwatch(warm_up=3)

image = cupy.asarray(numpy.random.default_rng(0).random((2048, 2048), dtype="float32"))
blur = cupy.asarray(numpy.full((2048, 2048), 1 / 2048, dtype="float32"))

for _ in range(40):
    watch.start_step()
    for _ in range(8):
        image = 0.9 * image + 0.1 * (blur @ image @ blur)
    if CURED:
        image = cupy.clip(image, 0.1, 0.9)
    else:
        image = cupy.asarray(numpy.clip(cupy.asnumpy(image), 0.1, 0.9))
    brightness = float(image[0, 0])

print(f"brightness {brightness:.4f}")
watch.report()
