"""Losses of the MLP on windows of normalised rows."""

import jax
import jax.numpy as jnp

from jaxwm.arrays import Array
from jaxwm.families.mlp.backprop import unroll
from jaxwm.families.mlp.folding import fold
from jaxwm.models.network import Params, layers_of
from jaxwm.models.rollout import window_noise
from jaxwm.training.batches import Draws
from jaxwm.training.corpus import Rows
from jaxwm.training.losses import robust
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

ANCHOR_STRIDE = 10
ANCHOR_WEIGHT = 0.5
RANGE_STRIDE = 20
RANGE_WEIGHT = 0.1
RANGE_LIMIT = 1.25  # normalised; the training data lies within 1
RANGE_CONTRACTION = 0.97  # per step, of whatever lies past the limit


def window_loss(recipe: Recipe, phase: Phase) -> Loss:
    """The loss of each window."""

    def predict(params: Params, state: jax.Array, actions: jax.Array) -> jax.Array:
        return unroll(_layer_dtypes(recipe, len(params)), params, state, actions)

    def chain_loss(params: Params, before: jax.Array, after: jax.Array) -> jax.Array:
        """Rows [B, T, S + A] and their next states [B, T, S] -> [B], unrolled from the first."""
        size = after.shape[-1]
        predicted = predict(params, before[:, 0, :size], before[:, :, size:])
        return robust(jnp.square(predicted - after).mean(axis=2), recipe.robust_knee).mean(axis=1)

    def one_step_loss(params: Params, before: jax.Array, after: jax.Array) -> jax.Array:
        """The same shapes, but every transition starts from its true state."""
        singles = (rows.reshape(-1, 1, rows.shape[-1]) for rows in (before, after))
        return chain_loss(params, *singles).reshape(len(before), -1).mean(axis=1)

    def range_loss(params: Params, rows: jax.Array, size: int, starts: Array) -> jax.Array:
        """Rows [B, K, S + A] -> [B]: how far a step from a badly disturbed state strays outwards.

        The data says nothing about such states, and left alone they can run off to infinity.
        """
        noise = window_noise(0, starts, rows.shape[1], (size + 1,))
        spread = 0.45 * jnp.exp(0.85 * noise[..., -1:])  # mostly between 0.1 and 2 half-ranges
        states = (rows[..., :size] + spread * noise[..., :-1]).reshape(-1, size)
        following = predict(params, states, rows[..., size:].reshape(len(states), 1, -1))[:, 0]
        allowed = RANGE_LIMIT + RANGE_CONTRACTION * jax.nn.relu(jnp.abs(states) - RANGE_LIMIT)
        return jax.nn.relu(jnp.abs(following) - allowed).reshape(len(rows), -1).mean(axis=1)

    def loss(params: Params, data: Rows, draws: Draws) -> jax.Array:
        starts = draws.starts
        # Folding here means that the network which is trained is the one that is exported.
        params = fold(params, data.conditioning)
        windows = data.windows(starts, phase.horizon)
        before, after = windows[:, :-1], windows[:, 1:, : len(layers_of(params)[-1]["bias"])]
        if not phase.unrolled or phase.horizon == 1:
            return one_step_loss(params, before, after)
        # Fed only its own smooth predictions, a model forgets how to step from a noisy true state.
        anchor = one_step_loss(params, before[:, ::ANCHOR_STRIDE], after[:, ::ANCHOR_STRIDE])
        strays = range_loss(params, before[:, ::RANGE_STRIDE], after.shape[-1], starts)
        return chain_loss(params, before, after) + ANCHOR_WEIGHT * anchor + RANGE_WEIGHT * strays

    return loss


def _layer_dtypes(recipe: Recipe, layers: int) -> tuple[str, ...]:
    if recipe.products == "mixed":
        return ("float32", *["bfloat16"] * (layers - 2), "float32")
    return (recipe.products,) * layers
