"""Many optimiser updates in one compiled call, with the batch sharded over the mesh."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, PartitionSpec

from jaxwm.arrays import PyTree
from jaxwm.backend.devices import BATCH_AXIS, compile_sharded, on_cpu

# (params, data, examples with leaves [B, ...]) -> the loss of each example, [B]
Loss = Callable[[PyTree, PyTree, PyTree], jax.Array]


class TrainState(NamedTuple):
    params: PyTree
    ema: PyTree
    optimizer: PyTree


class Batches(NamedTuple):
    """The batches of K updates in a row."""

    examples: PyTree  # leaves [K, B, ...], such as the first row of each window
    weights: np.ndarray  # [K, B]; a batch's loss is the weighted sum, and padding has weight 0


class UpdateLog(NamedTuple):
    loss: np.ndarray  # [K]
    gradient_norm: np.ndarray  # [K], before clipping


Updates = Callable[[TrainState, PyTree, Batches], tuple[TrainState, UpdateLog]]


def make_updates(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    ema_decay: float,
    mesh: Mesh,
    *,
    capacity: int,
    cpu_chunk: int,
) -> Updates:
    """Return `updates(state, data, batches)`, compiled once for up to `capacity` batches.

    A CPU takes gradients over `cpu_chunk` examples at a time, so that they stay in its cache.
    """

    def gradient(params: PyTree, data: PyTree, batch: Batches) -> tuple[jax.Array, PyTree]:
        def weighted_loss(params: PyTree, chunk: Batches) -> jax.Array:
            return jnp.sum(loss(params, data, chunk.examples) * chunk.weights)

        def add_chunk(total: PyTree, chunk: Batches) -> tuple[PyTree, None]:
            return optax.tree.add(total, jax.value_and_grad(weighted_loss)(params, chunk)), None

        zero = (jnp.zeros(()), optax.tree.zeros_like(params))
        return jax.lax.psum(jax.lax.scan(add_chunk, zero, batch)[0], BATCH_AXIS)

    def run(state: TrainState, data: PyTree, batches: Batches, count: jax.Array) -> PyTree:
        def update(index: jax.Array, carry: PyTree) -> PyTree:
            state, log = carry
            batch = jax.tree.map(lambda leaf: leaf[index], batches)
            value, gradients = gradient(state.params, data, batch)
            figures = jnp.stack([value, optax.tree.norm(gradients)])

            def descend() -> TrainState:
                changes, moments = optimizer.update(gradients, state.optimizer, state.params)
                params = optax.apply_updates(state.params, changes)
                ema = optax.incremental_update(params, state.ema, 1 - ema_decay)
                return TrainState(params, ema, moments)

            # One batch with a runaway window must not cost the run, so its update is left out.
            following = jax.lax.cond(jnp.isfinite(figures).all(), descend, lambda: state)
            return following, log.at[:, index].set(figures)

        return jax.lax.fori_loop(0, count, update, (state, jnp.zeros((2, capacity))))

    whole = PartitionSpec()
    in_specs = (whole, whole, PartitionSpec(None, BATCH_AXIS), whole)
    compiled = compile_sharded(run, mesh, in_specs, whole)

    def updates(state: TrainState, data: PyTree, batches: Batches) -> tuple[TrainState, UpdateLog]:
        count, size = batches.weights.shape
        chunks = mesh.size * (-(-size // (mesh.size * cpu_chunk)) if on_cpu(mesh) else 1)

        def lay_out(leaf: np.ndarray, mode: Literal["edge", "constant"]) -> np.ndarray:
            """[K, B, ...] -> [capacity, chunks, examples, ...]."""
            padding = [(0, capacity - count), (0, -size % chunks)] + [(0, 0)] * (leaf.ndim - 2)
            return np.pad(leaf, padding, mode).reshape(capacity, chunks, -1, *leaf.shape[2:])

        examples = jax.tree.map(lambda leaf: lay_out(leaf, "edge"), batches.examples)
        padded = Batches(examples, lay_out(batches.weights, "constant"))
        state, log = compiled(state, data, padded, count)
        return state, UpdateLog(*np.asarray(log)[:, :count])

    return updates
