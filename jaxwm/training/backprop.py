"""The MLP's rollout with a backward pass arranged for speed.

Automatic differentiation adds a thin product into every weight gradient at every step. Here the
backward scan only carries the error, and each weight gradient is one large product at the end.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxwm.models.layers import product
from jaxwm.models.mlp import Activations, Params, advance, layers_of, params_of
from jaxwm.rollout import scan_steps


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def unroll(
    dtypes: tuple[str, ...], params: Params, state: jax.Array, actions: jax.Array
) -> jax.Array:
    """Normalised [B, S], [B, T, A] -> [B, T, S], with each layer's products in its `dtypes` entry.

    Differentiable in `params` and `state`.
    """
    return _forward(dtypes, params, state, actions)[0]


def _forward(
    dtypes: tuple[str, ...], params: Params, state: jax.Array, actions: jax.Array
) -> tuple[jax.Array, Any]:
    layers = [
        layer | {"kernel": layer["kernel"].astype(dtype)}
        for layer, dtype in zip(layers_of(params), dtypes, strict=True)
    ]

    def step(state: jax.Array, action: jax.Array, _: None) -> tuple[jax.Array, Any]:
        state, seen = advance(params_of(layers), state, action)
        return state, (state, Activations(_pack(seen.inputs, dtypes), seen.slopes))

    _, (states, seen) = scan_steps(step, state, actions, None)
    time_first = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), seen)  # as the scan stored them
    return states, ([layer["kernel"] for layer in layers], time_first)


def _backward(
    dtypes: tuple[str, ...], saved: Any, state_errors: jax.Array
) -> tuple[Params, jax.Array, None]:
    kernels, seen = saved
    transposed = [transpose(kernel) for kernel in kernels]

    def step(later: jax.Array, now: Any) -> tuple[jax.Array, list[jax.Array]]:
        state_error, slopes = now
        errors = [later + state_error]  # at each layer's output, last layer first
        for kernel, slope in zip(transposed[:0:-1], slopes[::-1], strict=True):
            errors.append(product(errors[-1], kernel) * slope)
        earlier = errors[0] + product(errors[-1], transposed[0][:, : later.shape[1]])
        return earlier, _pack(errors[::-1], dtypes)

    inputs = (state_errors.swapaxes(0, 1), seen.slopes)
    start_error, errors = jax.lax.scan(
        step, jnp.zeros_like(state_errors[:, 0]), inputs, reverse=True
    )
    gradients = [
        {
            "kernel": product(transpose(rows), error),
            "bias": product(jnp.ones((1, len(error))), error)[0],  # faster than a sum
        }
        for rows, error in zip(_unpack(seen.inputs), _unpack(errors), strict=True)
    ]
    return params_of(gradients), start_error, None


unroll.defvjp(_forward, _backward)


def _pack(arrays: list[jax.Array], dtypes: tuple[str, ...]) -> list[jax.Array]:
    """Keep bfloat16 as its bits: on CPU, a scan converts its whole bfloat16 stack every step."""
    return [
        array.astype(dtype).view(jnp.uint16) if dtype == "bfloat16" else array
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]


def _unpack(stacks: list[jax.Array]) -> list[jax.Array]:
    """Packed [T, B, D] -> [T * B, D]."""
    rows = [stack.reshape(-1, stack.shape[-1]) for stack in stacks]
    return [row.view(jnp.bfloat16) if row.dtype == jnp.uint16 else row for row in rows]


def transpose(matrix: jax.Array) -> jax.Array:
    """Really move the data. XLA's fast CPU kernels refuse an operand that is only relabelled."""
    return jax.lax.optimization_barrier(matrix.T.reshape(-1)).reshape(matrix.shape[::-1])
