"""What the losses of all families share."""

import jax
import jax.numpy as jnp

from jaxwm.arrays import PyTree
from jaxwm.models.layers import is_hidden, narrowed
from jaxwm.training.recipes import Products


def with_products(params: PyTree, products: Products) -> PyTree:
    """Flax parameters whose kernels have the types that a recipe multiplies in."""
    if products == "float32":
        return params
    return narrowed(params, is_hidden if products == "mixed" else lambda layer: True)


def robust(nmse: jax.Array, knee: float | None) -> jax.Array:
    """Grows as the root of a large error, so that a few surprises do not own the gradient."""
    return nmse if knee is None else jnp.sqrt(nmse + knee**2)
