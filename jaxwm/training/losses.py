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


class MlpData(NamedTuple):
    rows: Any  # [N, S + A], normalised
    conditioning: Conditioning | None


def window_loss(recipe: Recipe, phase: Phase) -> Loss:
    """The loss of each window, given their first rows [B]."""

    def loss(params: Params, data: MlpData, starts: jax.Array) -> jax.Array:
        # Folding here means that the network which is trained is the one that is exported.
        params = fold(params, data.conditioning)
        size = len(layers_of(params)[-1]["bias"])
        windows = cut_windows(data.rows, starts, phase.horizon + 1)
        before, after = windows[:, :-1], windows[:, 1:, :size]
        if not phase.unrolled:  # every true transition becomes a window of its own
            before = before.reshape(-1, 1, before.shape[-1])
        dtypes = _layer_dtypes(recipe, len(params))
        predicted = unroll(dtypes, params, before[:, 0, :size], before[:, :, size:])
        squared = jnp.square(predicted.reshape(after.shape) - after)
        if recipe.robust_knee is None:
            return squared.mean(axis=(1, 2))
        return jnp.sqrt(squared.mean(axis=2) + recipe.robust_knee**2).mean(axis=1)

    return loss


def _layer_dtypes(recipe: Recipe, layers: int) -> tuple[str, ...]:
    if recipe.products == "mixed":
        return ("float32", *["bfloat16"] * (layers - 2), "float32")
    return (recipe.products,) * layers
