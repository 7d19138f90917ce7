"""Rollouts of any batch size from a few compiled programs, spread over the local devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh, PartitionSpec

from jaxwm.data.memory import shareable
from jaxwm.devices import BATCH_AXIS, COMPILER_OPTIONS, compile_sharded, replicate
from jaxwm.rollout import window_noise

_CPU_CHUNK = 256  # windows per device whose activations stay in its cache
_ACCELERATOR_CHUNK = 16_384
# Per device. With fewer windows or steps, a second device costs more than it gains.
_SHARED_FROM_WINDOWS, _SHARED_FROM_STEPS = 16, 800
with jax.core.eval_context():
    _NOT_TRACED = get_opaque_trace_state()


def run_rollout(model: Any, state: Any, actions: Any, noise: Any, seed: Any) -> jax.Array:
    """`model.predict` on checked float32 inputs. Without `noise`, `seed` draws it per window."""
    count, inputs = len(state), (state, actions, noise)
    # The caller's own `jit`, `grad` or `vmap` has to see plain JAX code.
    if count == 0 or get_opaque_trace_state() != _NOT_TRACED:
        return _predict(model, seed, jnp.arange(count), *inputs)
    devices = tuple(jax.local_devices())
    share = count // len(devices)
    if share < _SHARED_FROM_WINDOWS or share * actions.shape[1] < _SHARED_FROM_STEPS:
        devices = devices[:1]
    largest = _CPU_CHUNK if devices[0].platform == "cpu" else _ACCELERATOR_CHUNK
    calls = -(-count // (largest * len(devices)))
    chunk = len(devices) * _bucket(-(-count // (calls * len(devices))))
    kernel, mesh = _kernel(devices)
    # Arrays that the caller has pinned to other devices take the longer way, through the host.
    pinned = (getattr(leaf, "committed", False) for leaf in jax.tree.leaves((model, inputs)))
    if chunk == count and (len(devices) == 1 or not any(pinned)):
        whole: jax.Array = kernel(model, seed, np.arange(count, dtype=np.int32), *inputs)
        return whole

    # Cutting and joining happen in NumPy, since JAX would compile them for each batch size.
    model, inputs = replicate(model, mesh), jax.device_get(inputs)

    def launch(first: int) -> Any:
        windows = np.arange(first, first + chunk, dtype=np.int32).clip(max=count - 1)
        rows = slice(first, first + chunk) if first + chunk <= count else windows
        return kernel(model, seed, windows, *jax.tree.map(lambda leaf: leaf[rows], inputs))

    pending = launch(0)
    states = shareable((count, *pending.shape[1:]))
    for first in range(0, count, chunk):
        done, pending = pending, launch(first + chunk) if first + chunk < count else None
        for shard in done.addressable_shards:
            place = states[first : first + chunk][shard.index[0]]
            place[:] = np.asarray(shard.data)[: len(place)]
    return jax.device_put(states)


def _bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def _predict(model: Any, seed: Any, windows: Any, state: Any, actions: Any, noise: Any) -> Any:
    if noise is None:
        steps = actions.shape[1] - (state.shape[1] - 1 if state.ndim == 3 else 0)
        noise = window_noise(seed, windows, steps, model.noise_shape)
    return model.predict(state, actions, noise)


@functools.cache
def _kernel(devices: tuple[Any, ...]) -> tuple[Callable[..., Any], Mesh]:
    mesh, whole, shared_out = (
        Mesh(devices, (BATCH_AXIS,)),
        PartitionSpec(),
        PartitionSpec(BATCH_AXIS),
    )
    if len(devices) == 1:
        return jax.jit(_predict, compiler_options=COMPILER_OPTIONS), mesh
    return compile_sharded(_predict, mesh, (whole, whole, *[shared_out] * 4), shared_out), mesh
