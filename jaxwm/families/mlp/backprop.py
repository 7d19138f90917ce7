"""The MLP's rollout with a backward pass arranged for speed.

Automatic differentiation adds a thin product into every weight gradient at every step. Here the
backward scan only carries the error, and each weight gradient is one large product at the end.
Activations are [features, batch]. XLA's fast CPU kernels take a transposed right operand but no
transposed left one, and in this layout none is needed.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxwm.backend.products import product, transpose
from jaxwm.models.layers import sigmoid
from jaxwm.models.network import Params, layers_of, params_of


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
    layers = layers_of(params)
    kernels = [layer["kernel"].astype(dtype) for layer, dtype in zip(layers, dtypes, strict=True)]
    transposed = [transpose(kernel) for kernel in kernels]

    def step(state: jax.Array, action: jax.Array) -> tuple[jax.Array, Any]:
        inputs, slopes = [jnp.concatenate([state, action])], []
        for kernel, layer in zip(transposed, layers, strict=True):
            summed = product(kernel, inputs[-1].astype(kernel.dtype)) + layer["bias"][:, None]
            if len(inputs) < len(layers):
                gate = sigmoid(summed)
                inputs.append(summed * gate)
                slopes.append(gate + inputs[-1] * (1 - gate))
        return state + summed, (state + summed, _pack(inputs, dtypes), slopes)

    _, (states, *seen) = jax.lax.scan(step, transpose(state), actions.transpose(1, 2, 0))
    return states.transpose(2, 0, 1), (kernels, *seen)


def _backward(
    dtypes: tuple[str, ...], saved: Any, state_errors: jax.Array
) -> tuple[Params, jax.Array, None]:
    kernels, inputs, all_slopes = saved

    def back(kernel: jax.Array, error: jax.Array) -> jax.Array:
        return product(kernel, error.astype(kernel.dtype))

    def step(later: jax.Array, now: Any) -> tuple[jax.Array, list[jax.Array]]:
        state_error, slopes = now
        errors = [later + state_error]  # at each layer's output, last layer first
        for kernel, slope in zip(kernels[:0:-1], slopes[::-1], strict=True):
            errors.append(back(kernel, errors[-1]) * slope)
        return errors[0] + back(kernels[0][: len(later)], errors[-1]), _pack(errors[::-1], dtypes)

    by_step = state_errors.transpose(1, 2, 0)
    start_error, errors = jax.lax.scan(
        step, jnp.zeros_like(by_step[0]), (by_step, all_slopes), reverse=True
    )
    gradients = [
        {
            "kernel": _over_batch(rows, error),
            # Faster than a sum. A single column would leave the fast kernel.
            "bias": product(error, jnp.ones((error.shape[1], 8), error.dtype))[:, 0],
        }
        for rows, error in zip(_unpack(inputs), _unpack(errors), strict=True)
    ]
    return params_of(gradients), start_error.T, None


unroll.defvjp(_forward, _backward)


def _over_batch(rows: jax.Array, error: jax.Array) -> jax.Array:
    """`rows @ error.T`, in one operation: a bfloat16 transposition would become a float32 one."""
    precision = "highest" if rows.dtype == jnp.float32 else None
    return jax.lax.dot_general(rows, error, (((1,), (1,)), ((), ())), precision, jnp.float32)


def _pack(arrays: list[jax.Array], dtypes: tuple[str, ...]) -> list[jax.Array]:
    """Keep bfloat16 as its bits: on CPU, a scan converts its whole bfloat16 stack every step."""
    return [
        array.astype(dtype).view(jnp.uint16) if dtype == "bfloat16" else array
        for array, dtype in zip(arrays, dtypes, strict=True)
    ]


def _unpack(stacks: list[jax.Array]) -> list[jax.Array]:
    """Packed [T, D, B] -> [D, T * B]."""
    rows = [stack.swapaxes(0, 1).reshape(stack.shape[1], -1) for stack in stacks]
    return [row.view(jnp.bfloat16) if row.dtype == jnp.uint16 else row for row in rows]
