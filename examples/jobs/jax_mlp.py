"""Healthy: a perceptron trained with JAX.

There are 50 steps. XLA compiles and autotunes during the first. The host waits for the step before the one that it has
just queued, so the GPU always has work.
"""

import jax
import jax.numpy as jnp
import numpy
from stopwatch import Stopwatch, take_turn

take_turn()
watch = Stopwatch(warm_up=5)

random = numpy.random.default_rng(0)
weights = [jnp.asarray(random.standard_normal((4096, 4096), dtype="float32") / 64, jnp.bfloat16) for _ in range(4)]
inputs = jnp.asarray(random.standard_normal((16384, 4096), dtype="float32"), jnp.bfloat16)


def loss_of(weights: list[jax.Array], values: jax.Array) -> jax.Array:
    for weight in weights:
        values = jnp.tanh(values @ weight)
    return jnp.mean(values.astype(jnp.float32) ** 2)


@jax.jit
def train_step(weights: list[jax.Array], inputs: jax.Array) -> tuple[list[jax.Array], jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs)
    return jax.tree.map(lambda weight, gradient: weight - 1e-3 * gradient, weights, gradients), loss


losses = []
for step in range(50):
    watch.start_step()
    weights, loss = train_step(weights, inputs)
    losses.append(loss)
    if step > 0:
        losses[step - 1].block_until_ready()

print(f"loss {float(losses[-1]):.4f}")
watch.report()
