"""Matrix products in the forms that reach the fastest kernels."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxwm.arrays import Array


def product(rows: Array, kernel: Array, *_: Any, **__: Any) -> jax.Array:
    """`rows @ kernel` at the kernel's precision, accumulated and returned in float32."""
    # Without "highest", recent GPUs would round float32 factors to TF32.
    precision = "highest" if kernel.dtype == jnp.float32 else None
    narrow = (rows.dtype, kernel.dtype) == (jnp.float32, jnp.bfloat16)
    flat = (_to_bfloat16(rows) if narrow else rows.astype(kernel.dtype)).reshape(
        math.prod(rows.shape[:-1]), len(kernel)
    )
    result = jnp.dot(flat, kernel, precision=precision, preferred_element_type=jnp.float32)
    return result.reshape(*rows.shape[:-1], kernel.shape[1])


@jax.custom_jvp
def _to_bfloat16(rows: jax.Array) -> jax.Array:
    """Rounds on the bits, in half the time of XLA's conversion on a CPU."""
    return ((rows.view(jnp.uint32) + 0x8000) >> 16).astype(jnp.uint16).view(jnp.bfloat16)


_to_bfloat16.defjvps(lambda tangent, *_: tangent.astype(jnp.bfloat16))


def transpose(matrix: jax.Array) -> jax.Array:
    """Really move the data. XLA's fast CPU kernels refuse an operand that is only relabelled."""
    return jax.lax.optimization_barrier(matrix.T.reshape(-1)).reshape(matrix.shape[::-1])
