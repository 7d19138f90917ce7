"""The published MLP: `next = (x + net([x, u])) * scale + offset` for normalised x and u."""

from dataclasses import dataclass, replace
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.models.base import Carry, Prediction, WorldModel, model_family
from jaxwm.models.layers import dense, silu

HIDDEN_SIZES = (256, 256, 256)
Params = dict[str, dict[str, Any]]  # "layer0", ... -> "kernel" [in, out] and "bias" [out]


class Network(nn.Module):
    widths: tuple[int, ...]  # of each layer's output

    @nn.compact
    def __call__(self, rows: jax.Array) -> jax.Array:
        for index, width in enumerate(self.widths):
            rows = dense(width, f"layer{index}")(silu(rows) if index else rows)
        return rows


def apply_network(params: Params, rows: jax.Array) -> jax.Array:
    network = Network(tuple(len(layer["bias"]) for layer in layers_of(params)))
    result: Any = network.apply({"params": params}, rows)
    return result


def layers_of(params: Params) -> list[dict[str, Any]]:
    return [params[f"layer{index}"] for index in range(len(params))]


def hidden_layers(params: Params) -> list[str]:
    """The names of those that see neither the state nor its change."""
    return [f"layer{index}" for index in range(1, len(params) - 1)]


def params_of(layers: list[dict[str, Any]]) -> Params:
    return {f"layer{index}": layer for index, layer in enumerate(layers)}


def init_params(seed: int, inputs: int, outputs: int, hidden: tuple[int, ...]) -> Params:
    """Hidden layers start as `torch.nn.Linear` does; the output layer starts at zero."""
    generator = np.random.default_rng(seed)
    layers: list[dict[str, Any]] = []
    for fan_in, width in zip((inputs, *hidden), (*hidden, outputs), strict=True):
        bound = fan_in**-0.5 if len(layers) < len(hidden) else 0.0
        drawn = generator.uniform(-bound, bound, (fan_in + 1, width)).astype(np.float32)
        layers.append({"kernel": drawn[:-1], "bias": drawn[-1]})
    return params_of(layers)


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
class MlpModel(WorldModel):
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
        hidden: tuple[int, ...] = HIDDEN_SIZES,
    ) -> Self:
        """A model that predicts no change."""
        state_size, action_size = len(state_normalizer.scale), len(action_normalizer.scale)
        params = init_params(seed, state_size + action_size, state_size, hidden)
        return cls(params, state_normalizer, action_normalizer)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.state_normalizer.scale), len(self.action_normalizer.scale)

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
