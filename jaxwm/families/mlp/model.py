"""The published MLP: `next = (x + net([x, u])) * scale + offset` for normalised x and u."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp

from jaxwm.data.normalizer import Normalizer
from jaxwm.models.base import Carry, NormalizedModel, Prediction, WorldModel, model_family
from jaxwm.models.network import (
    MlpSizes,
    Params,
    apply_network,
    hidden_layers,
    init_params,
    layers_of,
    params_of,
)


def advance(params: Params, state: jax.Array, action: jax.Array) -> jax.Array:
    """One step in normalised space: [B, S], [B, A] -> [B, S]."""
    change = apply_network(params, jnp.concatenate([state, action], axis=-1))
    return state + change[..., : state.shape[-1]]


def _widen_output(params: Params) -> Params:
    """Add zero outputs up to a whole number of vector registers, which is faster to compute."""
    *hidden, last = layers_of(params)
    extra = (0, -len(last["bias"]) % 16)
    wide = {
        "kernel": jnp.pad(last["kernel"], [(0, 0), extra]),
        "bias": jnp.pad(last["bias"], extra),
    }
    return params_of([*hidden, wide])


@model_family
@dataclass(frozen=True, eq=False)
class MlpModel(NormalizedModel):
    """The carry is the normalised state, [B, S]."""

    params: Params
    state_normalizer: Normalizer
    action_normalizer: Normalizer

    @classmethod
    def untrained(
        cls,
        state_normalizer: Normalizer,
        action_normalizer: Normalizer,
        seed: int = 0,
        hidden: tuple[int, ...] = MlpSizes.hidden,
    ) -> Self:
        """A model that predicts no change."""
        state_size, action_size = len(state_normalizer.scale), len(action_normalizer.scale)
        params = init_params(seed, state_size + action_size, state_size, hidden)
        return cls(params, state_normalizer, action_normalizer)

    def _is_hidden(self, layer: str) -> bool:
        return layer in hidden_layers(self.params)

    def start(self, states: jax.Array, actions: jax.Array) -> Carry:
        return self.state_normalizer.normalize(states[:, -1])

    def step(self, carry: Carry, action: jax.Array, noise: jax.Array) -> tuple[Carry, Prediction]:
        carry = advance(self.params, carry, self.action_normalizer.normalize(action))
        return carry, Prediction(self.state_normalizer.denormalize(carry))

    def unroll(self, carry: Carry, actions: jax.Array, noise: jax.Array) -> Prediction:
        wide = replace(self, params=_widen_output(self.params))
        return WorldModel.unroll(wide, carry, actions, noise)
