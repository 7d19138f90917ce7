"""The one rollout kernel, shared by training, evaluation and planning."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxwm.arrays import Array, PyTree

Step = Callable[[PyTree, jax.Array, PyTree], tuple[PyTree, PyTree]]


def scan_steps(
    step: Step, carry: PyTree, actions: jax.Array, noise: PyTree
) -> tuple[PyTree, PyTree]:
    """Apply `step(carry, action, noise) -> (carry, output)` along time.

    `actions` is [B, T, A], and every leaf of `noise` and of the stacked outputs is [B, T, ...].
    """
    inputs = _swap_batch_and_time((actions, noise))
    carry, outputs = jax.lax.scan(lambda carry, now: step(carry, *now), carry, inputs)
    return carry, _swap_batch_and_time(outputs)


def cut_windows(rows: Array, starts: Array, length: int) -> jax.Array:
    """Rows [N, D] and the first row of each window [B] -> [B, length, D]."""
    return jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(rows, start, length))(starts)


def window_noise(
    seed: "int | Array", windows: Array, horizon: int, shape: tuple[int, ...]
) -> jax.Array:
    """Standard normal [B, horizon, *shape], keyed by window number [B], not by batch position."""
    if 0 in shape:  # a deterministic model, which should not wait for the generator to compile
        return jnp.zeros((len(windows), horizon, *shape), jnp.float32)

    def draw(window: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed), window)
        return jax.random.normal(key, (horizon, *shape), jnp.float32)

    return jax.vmap(draw)(jnp.asarray(windows))


def _swap_batch_and_time(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), tree)
