"""What the losses of all families share."""

import jax
import jax.numpy as jnp


def robust(nmse: jax.Array, knee: float | None) -> jax.Array:
    """Grows as the root of a large error, so that a few surprises do not own the gradient."""
    return nmse if knee is None else jnp.sqrt(nmse + knee**2)
