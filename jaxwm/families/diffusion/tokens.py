"""One token's way through the network, in the canonical normalised space.

Training and every sampling schedule are built from `Tokens.prior` and `Tokens.denoise`.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxwm.backend.products import product
from jaxwm.data.conditioning import Conditioning
from jaxwm.families.diffusion.network import Architecture, Cache, Denoiser, Transformer
from jaxwm.models.layers import draw_params

Params = dict[str, Any]  # "transformer" and "denoiser"


class Past(NamedTuple):
    """The newest token, and the cache of those before it."""

    state: jax.Array  # [B, S] its estimate
    level: jax.Array  # [B, 1] how noisy it is said to be
    cache: Cache


class Belief(NamedTuple):
    """The prior of the next token."""

    mean: jax.Array  # [B, S]
    spread: jax.Array  # [B, S]
    context: jax.Array  # [B, denoiser_width]


class Tokens(NamedTuple):
    shape: Architecture
    params: Params
    conditioning: Conditioning
    mask: Any  # [S] or [B, 1, S] the columns that the environment has
    environment: Any  # [E] or [B, 1, E] one-hot

    def priors(
        self, states: jax.Array, levels: jax.Array, actions: jax.Array, cache: Cache
    ) -> tuple[Belief, Cache]:
        """T tokens at once: [B, T, S], [B, T, 1], [B, T, A] -> the belief after each."""
        matrix, shift, gain = self.conditioning
        states = jnp.where(self.mask, states, 0)
        features = product(jnp.concatenate([states, actions], axis=-1), matrix) + shift
        absent = jnp.dot(~self.mask, matrix[: len(gain)] != 0)  # any feature of an absent column
        which = jnp.broadcast_to(self.environment, (*levels.shape[:2], self.environment.shape[-1]))
        tokens = jnp.concatenate([jnp.where(absent, 0, features), levels, which], axis=-1)
        network = Transformer(self.shape, len(gain))
        result: Any = network.apply({"params": self.params["transformer"]}, tokens, cache)
        prior, cache = result
        mean = jnp.where(self.mask, states + gain * prior.change, 0)
        return Belief(mean, gain * jnp.exp(prior.log_spread), prior.context), cache

    def prior(self, past: Past, action: jax.Array) -> tuple[Belief, Cache]:
        """The belief after `past` and one action [B, A]."""
        state, level, action = (part[:, None] for part in (past.state, past.level, action))
        belief, cache = self.priors(state, level, action, past.cache)
        return Belief(*(part[:, 0] for part in belief)), cache

    def denoise(self, belief: Belief, noisy: jax.Array, level: Any) -> jax.Array:
        """Noisy token [B, S] at `level` -> the clean one, both in units of the belief's spread."""
        mask = self.mask.reshape(-1, noisy.shape[-1])
        level = jnp.broadcast_to(level, (len(noisy), 1))
        variables = {"params": self.params["denoiser"]}
        clean: Any = Denoiser().apply(variables, jnp.where(mask, noisy, 0), level, belief.context)
        return jnp.where(mask, clean, 0)


def init_params(
    seed: int, shape: Architecture, conditioning: Conditioning, environments: int
) -> Params:
    """Weights that predict no change."""
    size, features = len(conditioning.gain), len(conditioning.shift) + 1 + environments

    def init(key: jax.Array) -> Any:
        transformer = Transformer(shape, size).init(
            key, jnp.zeros((1, 1, features)), Cache.empty(shape, 1)
        )
        inputs = (jnp.zeros((1, width)) for width in (size, 1, shape.denoiser_width))
        parts = {"transformer": transformer, "denoiser": Denoiser().init(key, *inputs)}
        return {"params": {name: part["params"] for name, part in parts.items()}}

    return draw_params(init, seed)
