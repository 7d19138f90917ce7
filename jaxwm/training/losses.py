"""Losses of the MLP on windows of normalised rows."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxwm.models.mlp import Params, layers_of
from jaxwm.rollout import cut_windows
from jaxwm.training.backprop import unroll
from jaxwm.training.conditioning import Conditioning, fold
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

ANCHOR_STRIDE = 10
ANCHOR_WEIGHT = 0.5


class MlpData(NamedTuple):
    rows: Any  # [N, S + A], normalised
    conditioning: Conditioning | None


def window_loss(recipe: Recipe, phase: Phase) -> Loss:
    """The loss of each window, given their first rows [B]."""

    def chain_loss(params: Params, before: jax.Array, after: jax.Array) -> jax.Array:
        """Rows [B, T, S + A] and their next states [B, T, S] -> [B], unrolled from the first."""
        size, dtypes = after.shape[-1], _layer_dtypes(recipe, len(params))
        predicted = unroll(dtypes, params, before[:, 0, :size], before[:, :, size:])
        nmse = jnp.square(predicted - after).mean(axis=2)
        knee = recipe.robust_knee
        return (nmse if knee is None else jnp.sqrt(nmse + knee**2)).mean(axis=1)

    def one_step_loss(params: Params, before: jax.Array, after: jax.Array) -> jax.Array:
        """The same shapes, but every transition starts from its true state."""
        singles = (rows.reshape(-1, 1, rows.shape[-1]) for rows in (before, after))
        return chain_loss(params, *singles).reshape(len(before), -1).mean(axis=1)

    def loss(params: Params, data: MlpData, starts: jax.Array) -> jax.Array:
        # Folding here means that the network which is trained is the one that is exported.
        params = fold(params, data.conditioning)
        windows = cut_windows(data.rows, starts, phase.horizon + 1)
        before, after = windows[:, :-1], windows[:, 1:, : len(layers_of(params)[-1]["bias"])]
        if not phase.unrolled or phase.horizon == 1:
            return one_step_loss(params, before, after)
        # Fed only its own smooth predictions, a model forgets how to step from a noisy true state.
        anchor = one_step_loss(params, before[:, ::ANCHOR_STRIDE], after[:, ::ANCHOR_STRIDE])
        return chain_loss(params, before, after) + ANCHOR_WEIGHT * anchor

    return loss


def _layer_dtypes(recipe: Recipe, layers: int) -> tuple[str, ...]:
    if recipe.products == "mixed":
        return ("float32", *["bfloat16"] * (layers - 2), "float32")
    return (recipe.products,) * layers
