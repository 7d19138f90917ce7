"""A scan over any Flax network, with a backward pass arranged for speed.

Automatic differentiation adds a thin product into every weight gradient at every step. Here each
`Dense` call hands its input and its error out of the backward scan, as the cotangents of two
placeholders, and each weight gradient is one large product at the end.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxwm.backend.products import product, transpose
from jaxwm.models.layers import is_hidden
from jaxwm.models.rollout import Step, scan_steps
from jaxwm.training.recipes import Products


class _Call(NamedTuple):
    layer: dict[str, jax.Array]
    rows: int
    dtype: str


def scan_with_late_gradients(
    step: Step, carry: Any, actions: jax.Array, noise: Any, products: Products
) -> tuple[Any, Any]:
    """`scan_steps`, for a `step` that closes over its parameters and has no loop of its own."""
    calls: list[_Call] = []

    def record(layer: nn.Dense, rows: jax.Array) -> jax.Array:
        mixed = "bfloat16" if is_hidden(layer.name or "") else "float32"
        dtype = mixed if products == "mixed" else products
        calls.append(_Call(dict(layer.variables["params"]), rows.size // rows.shape[-1], dtype))
        return jnp.zeros((*rows.shape[:-1], layer.features))

    first = jax.tree.map(lambda leaf: leaf[:, 0], (actions, noise))
    with _each_dense(record):
        jax.eval_shape(lambda *arguments: step(*arguments), carry, *first)
    weights = [_frozen(call) for call in calls]
    slots = [_slots(call.layer, call.rows, actions.shape[1], call.dtype) for call in calls]

    def taped_step(carry: Any, action: jax.Array, now: Any) -> tuple[Any, Any]:
        pending = iter(zip(weights, now[1], strict=True))

        def apply(layer: nn.Dense, rows: jax.Array) -> jax.Array:
            result = _affine(rows.reshape(-1, rows.shape[-1]), *next(pending))
            return result.reshape(*rows.shape[:-1], layer.features)

        with _each_dense(apply):
            return step(carry, action, now[0])

    return scan_steps(taped_step, carry, actions, (noise, slots))


def _each_dense(replacement: Callable[[nn.Dense, jax.Array], jax.Array]) -> Any:
    def interceptor(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, nn.Dense) and context.method_name == "__call__":
            return replacement(context.module, *args)
        return call(*args, **kwargs)

    return nn.intercept_methods(interceptor)


def _frozen(call: _Call) -> tuple[jax.Array, ...]:
    layer = jax.lax.stop_gradient(call.layer)
    kernel = layer["kernel"].astype(call.dtype)
    return kernel, transpose(kernel), layer["bias"]


@jax.custom_vjp
def _affine(rows: jax.Array, weights: Any, slots: Any) -> jax.Array:
    return product(rows, weights[0]) + weights[2]


def _affine_backward(saved: Any, errors: jax.Array) -> Any:
    rows, transposed = saved
    return product(errors, transposed), None, (rows, errors)


_affine.defvjp(
    lambda rows, weights, slots: (_affine(rows, weights, slots), (rows, weights[1])),
    _affine_backward,
)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2, 3))
def _slots(layer: Any, rows: int, steps: int, dtype: str) -> tuple[jax.Array, ...]:
    """Placeholders [rows, steps, in] and [rows, steps, out], which the forward pass never reads."""
    return tuple(jnp.zeros((rows, steps, width), jnp.float32) for width in layer["kernel"].shape)


def _slots_backward(rows: int, steps: int, dtype: str, _: None, filled: Any) -> Any:
    # Time first, as the scan stored them.
    inputs, errors = (x.swapaxes(0, 1).reshape(rows * steps, -1) for x in filled)
    kernel = product(transpose(inputs.astype(dtype)), errors.astype(dtype))
    return ({"kernel": kernel, "bias": product(jnp.ones((1, len(errors))), errors)[0]},)


_slots.defvjp(lambda *arguments: (_slots(*arguments), None), _slots_backward)
