"""Rollouts of any batch size from a few compiled programs, spread over the local devices."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxwm.arrays import Array, PyTree
from jaxwm.backend.compiler import compiler_options, is_tracing, needs_ynn
from jaxwm.backend.devices import BATCH_AXIS, compile_sharded, one_ahead, replicate
from jaxwm.backend.memory import shareable

_CPU_CHUNK = 1024  # windows per device; the activations of more fall out of its cache
_ACCELERATOR_CHUNK = 16_384
# Per device. With fewer windows or steps, a second device costs more than it gains.
_SHARED_FROM_WINDOWS, _SHARED_FROM_STEPS = 4, 128
_last_copies: dict[Mesh, tuple[list[Any], list[Any]]] = {}  # a model's leaves, and their copies
# (model, seed, the windows' numbers [B], inputs with leaves [B, ...]) -> float32 [B, T, S]
Batched = Callable[[PyTree, int, Array, PyTree], jax.Array]


def run_batched(
    function: Batched, model: PyTree, seed: int, inputs: PyTree, shape: tuple[int, int]
) -> jax.Array:
    """`function` over all windows, a chunk at a time. `shape` is one window's result, [T, S]."""
    count = len(inputs[0])
    if count == 0 or is_tracing():
        return function(model, seed, jnp.arange(count), inputs)
    devices = tuple(jax.local_devices())
    share = count // len(devices)
    if share < _SHARED_FROM_WINDOWS or share * shape[0] < _SHARED_FROM_STEPS:
        devices = devices[:1]
    largest = _CPU_CHUNK if devices[0].platform == "cpu" else _ACCELERATOR_CHUNK
    calls = -(-count // (largest * len(devices)))
    chunk = len(devices) * _bucket(-(-count // (calls * len(devices))))
    kernel, mesh = _kernel(function, devices, needs_ynn(model))
    if len(devices) > 1 or chunk != count:
        model = _replicated(model, mesh)
    # Arrays that the caller has pinned to other devices take the longer way, through the host.
    pinned = (getattr(array, "committed", False) for array in inputs)
    if chunk == count and (len(devices) == 1 or not any(pinned)):
        whole: jax.Array = kernel(model, seed, np.arange(count, dtype=np.int32), inputs)
        return whole

    # Cutting and joining happen in NumPy, since JAX would compile them for each batch size.
    inputs = jax.device_get(inputs)

    def launch(first: int) -> Any:
        windows = np.arange(first, first + chunk, dtype=np.int32).clip(max=count - 1)
        rows = slice(first, first + chunk) if first + chunk <= count else windows
        return kernel(model, seed, windows, jax.tree.map(lambda leaf: leaf[rows], inputs))

    firsts = range(0, count, chunk)
    states = shareable((count, *shape))
    for first, done in zip(firsts, one_ahead(map(launch, firsts)), strict=True):
        for shard in done.addressable_shards:
            place = states[first : first + chunk][shard.index[0]]
            place[:] = np.asarray(shard.data)[: len(place)]
    return jax.device_put(states)


def _replicated(model: PyTree, mesh: Mesh) -> PyTree:
    """The last model's copies are kept, since making them takes as long as a short rollout."""
    leaves, structure = jax.tree.flatten(model)
    known, copies = _last_copies.get(mesh, ([], []))
    same = len(known) == len(leaves) and all(map(operator.is_, known, leaves))
    if not same or any(isinstance(leaf, np.ndarray) for leaf in leaves):  # these change in place
        copies = replicate(leaves, mesh)
        _last_copies[mesh] = leaves, copies
    return jax.tree.unflatten(structure, copies)


def _bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


@functools.cache
def _kernel(
    function: Batched, devices: tuple[Any, ...], ynn: bool
) -> tuple[Callable[..., Any], Mesh]:
    mesh = Mesh(devices, (BATCH_AXIS,))
    if len(devices) == 1:
        return jax.jit(function, compiler_options=compiler_options(ynn)), mesh
    whole, shared_out = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    in_specs = (whole, whole, shared_out, shared_out)
    return compile_sharded(function, mesh, in_specs, shared_out, ynn), mesh
