"""The one rollout kernel, shared by training, evaluation and planning."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Step = Callable[[Any, jax.Array, Any], tuple[Any, Any]]


def scan_steps(step: Step, carry: Any, actions: jax.Array, noise: Any) -> tuple[Any, Any]:
    """Apply `step(carry, action, noise) -> (carry, output)` along time.

    `actions` is [B, T, A], and every leaf of `noise` and of the stacked outputs is [B, T, ...].
    """
    inputs = _swap_batch_and_time((actions, noise))
    carry, outputs = jax.lax.scan(lambda carry, now: step(carry, *now), carry, inputs)
    return carry, _swap_batch_and_time(outputs)


def cut_windows(rows: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """Rows [N, D] and the first row of each window [B] -> [B, length, D]."""
    return jax.vmap(lambda start: jax.lax.dynamic_slice_in_dim(rows, start, length))(starts)


def window_noise(seed: Any, windows: Any, horizon: int, shape: tuple[int, ...]) -> jax.Array:
    """Standard normal [B, horizon, *shape], keyed by window number [B], not by batch position."""
    if 0 in shape:  # a deterministic model, which should not wait for the generator to compile
        return jnp.zeros((len(windows), horizon, *shape), jnp.float32)

    def draw(window: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed), window)
        return jax.random.normal(key, (horizon, *shape), jnp.float32)

    return jax.vmap(draw)(windows)


def _swap_batch_and_time(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), tree)
