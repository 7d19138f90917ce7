"""Rollouts of any batch size from a few compiled programs, spread over the local devices."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import Mesh, PartitionSpec

from jaxwm.backend.compiler import compiler_options, needs_ynn
from jaxwm.backend.devices import BATCH_AXIS, compile_sharded, one_ahead, replicate
from jaxwm.backend.memory import shareable
from jaxwm.models.rollout import window_noise

_CPU_CHUNK = 1024  # windows per device; the activations of more fall out of its cache
_ACCELERATOR_CHUNK = 16_384
# Per device. With fewer windows or steps, a second device costs more than it gains.
_SHARED_FROM_WINDOWS, _SHARED_FROM_STEPS = 4, 128
_last_copies: dict[Mesh, tuple[list[Any], list[Any]]] = {}  # a model's leaves, and their copies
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
    kernel, mesh = _kernel(devices, needs_ynn(model))
    if len(devices) > 1 or chunk != count:
        model = _replicated(model, mesh)
    # Arrays that the caller has pinned to other devices take the longer way, through the host.
    pinned = (getattr(array, "committed", False) for array in inputs)
    if chunk == count and (len(devices) == 1 or not any(pinned)):
        whole: jax.Array = kernel(model, seed, np.arange(count, dtype=np.int32), *inputs)
        return whole

    # Cutting and joining happen in NumPy, since JAX would compile them for each batch size.
    inputs = jax.device_get(inputs)

    def launch(first: int) -> Any:
        windows = np.arange(first, first + chunk, dtype=np.int32).clip(max=count - 1)
        rows = slice(first, first + chunk) if first + chunk <= count else windows
        return kernel(model, seed, windows, *jax.tree.map(lambda leaf: leaf[rows], inputs))

    firsts = range(0, count, chunk)
    states = shareable((count, predicted_steps(state, actions), state.shape[-1]))
    for first, done in zip(firsts, one_ahead(map(launch, firsts)), strict=True):
        for shard in done.addressable_shards:
            place = states[first : first + chunk][shard.index[0]]
            place[:] = np.asarray(shard.data)[: len(place)]
    return jax.device_put(states)


def _replicated(model: Any, mesh: Mesh) -> Any:
    """The last model's copies are kept, since making them takes as long as a short rollout."""
    leaves, structure = jax.tree.flatten(model)
    known, copies = _last_copies.get(mesh, ([], []))
    same = len(known) == len(leaves) and all(map(operator.is_, known, leaves))
    if not same or any(isinstance(leaf, np.ndarray) for leaf in leaves):  # these change in place
        copies = replicate(leaves, mesh)
        _last_copies[mesh] = leaves, copies
    return jax.tree.unflatten(structure, copies)


def predicted_steps(state: Any, actions: Any) -> int:
    """The actions between the states of a context predict nothing."""
    return int(actions.shape[1] - (state.shape[1] - 1 if state.ndim == 3 else 0))


def _bucket(count: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24, ..."""
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def _predict(model: Any, seed: Any, windows: Any, state: Any, actions: Any, noise: Any) -> Any:
    if noise is None:
        noise = window_noise(seed, windows, predicted_steps(state, actions), model.noise_shape)
    return model.predict(state, actions, noise)


@functools.cache
def _kernel(devices: tuple[Any, ...], ynn: bool) -> tuple[Callable[..., Any], Mesh]:
    mesh = Mesh(devices, (BATCH_AXIS,))
    if len(devices) == 1:
        return jax.jit(_predict, compiler_options=compiler_options(ynn)), mesh
    whole, shared_out = PartitionSpec(), PartitionSpec(BATCH_AXIS)
    in_specs = (whole, whole, *[shared_out] * 4)
    return compile_sharded(_predict, mesh, in_specs, shared_out, ynn), mesh
