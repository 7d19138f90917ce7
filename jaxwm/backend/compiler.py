"""Compiler options, and what each one gains."""

from typing import Any

import jax
import jax.numpy as jnp


def compiler_options(ynn: bool = True) -> dict[str, Any]:
    """For `jax.jit`. With `ynn`, a CPU forms products in the YNNPACK library, not in Eigen."""
    return {
        # XLA stops at 256-bit vectors by default, which doubles the time of elementwise work.
        "xla_cpu_prefer_vector_width": 512,
        # Products only: the library is many times slower at small sums.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT" if ynn else "",
    }


def needs_ynn(model: Any) -> bool:
    """Eigen predicts up to 1.6 times as fast in float32, but it has no bfloat16 products."""
    return any(getattr(leaf, "dtype", None) == jnp.bfloat16 for leaf in jax.tree.leaves(model))
