"""Compiler options, and what each one gains."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

from jaxwm.arrays import PyTree

with jax.core.eval_context():
    _NOT_TRACED = get_opaque_trace_state()


def compiler_options(ynn: bool = True) -> dict[str, Any]:
    """For `jax.jit`. With `ynn`, a CPU forms products in the YNNPACK library, not in Eigen."""
    return {
        # XLA stops at 256-bit vectors by default, which doubles the time of elementwise work.
        "xla_cpu_prefer_vector_width": 512,
        # Products only: the library is many times slower at small sums.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if ynn else "",
    }


def needs_ynn(model: PyTree) -> bool:
    """Eigen predicts up to 1.6 times as fast in float32, but it has no bfloat16 products."""
    return any(getattr(leaf, "dtype", None) == jnp.bfloat16 for leaf in jax.tree.leaves(model))


def is_tracing() -> bool:
    """Whether the caller's own `jit`, `grad` or `vmap` is at work. It needs plain JAX code."""
    return bool(get_opaque_trace_state() != _NOT_TRACED)
