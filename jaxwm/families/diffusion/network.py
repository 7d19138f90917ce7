"""A causal transformer that gives each next token a prior, and a head that denoises against it.

Token t enters the transformer as its current estimate, its noise level and the action taken from
it. The result is the prior of token t + 1: a mean, a spread and a context. Noise is measured in
units of that spread: with `r = (x - mean) / spread` and `angle = level * pi / 2`, the noisy token
is `cos(angle) * r + sin(angle) * noise`. Level 0 is clean and level 1 is pure noise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.errors import check_counts
from jaxwm.models.layers import MAX_WIDTH, GatedLayer, dense, rms_norm, silu

LOG_SPREAD_RANGE = (-9.0, 3.0)  # in units of a column's gain


@dataclass(frozen=True)
class Architecture:
    """The transformer's sizes. Any that is not a positive whole number raises `InputError`."""

    width: int = 128
    layers: int = 2
    hidden: int = 192  # of each gated layer
    heads: int = 2
    head_size: int = 16
    window: int = 8  # tokens that one attends to, itself included
    denoiser_width: int = 64

    def __post_init__(self) -> None:
        check_counts("the transformer", MAX_WIDTH, **vars(self))


class Cache(NamedTuple):
    """Keys and values of the last `window - 1` tokens, oldest first."""

    keys: tuple[jax.Array, ...]  # per layer, [B, window - 1, heads * head_size]
    values: tuple[jax.Array, ...]
    tokens: jax.Array  # [B] seen so far, which tells the empty places

    @classmethod
    def empty(cls, shape: Architecture, batch: int) -> "Cache":
        blank = jnp.zeros((batch, shape.window - 1, shape.heads * shape.head_size), jnp.float32)
        return cls((blank,) * shape.layers, (blank,) * shape.layers, jnp.zeros(batch, jnp.int32))


class Prior(NamedTuple):
    """What the past says of the next token. The first two are in units of each column's gain."""

    change: jax.Array  # [..., S]
    log_spread: jax.Array  # [..., S]
    context: jax.Array  # [..., denoiser_width]


class Attention(nn.Module):
    """Over a sliding window with a learned bias for each distance, so that any horizon works."""

    shape: Architecture

    @nn.compact
    def __call__(
        self, rows: jax.Array, keys: jax.Array, values: jax.Array, filled: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """[B, T, D], the cached keys and values, and which places count [B, T, window]."""
        heads, size, window = self.shape.heads, self.shape.head_size, self.shape.window
        batch, count, width = rows.shape
        query, key, value = jnp.split(dense(3 * heads * size, "project")(rows), 3, axis=-1)
        keys, values = jnp.concatenate([keys, key], 1), jnp.concatenate([values, value], 1)

        def visible(stack: jax.Array) -> jax.Array:
            """[B, window - 1 + T, heads * size] -> [B, T, window, heads, size]."""
            places = np.arange(count)[:, None] + np.arange(window)
            return (stack if count == 1 else stack[:, places]).reshape(*filled.shape, heads, size)

        # Products this small are faster as fused multiplications than as batched matrices.
        scores = (visible(keys) * query.reshape(batch, count, 1, heads, size)).sum(axis=-1)
        scores = scores * size**-0.5 + self.param("recency", nn.initializers.zeros, (window, heads))
        weights = jax.nn.softmax(jnp.where(filled[..., None], scores, -1e9), axis=2)
        mixed = (visible(values) * weights[..., None]).sum(axis=2).reshape(query.shape)
        return dense(width, "merge")(mixed), keys[:, count:], values[:, count:]


class Transformer(nn.Module):
    shape: Architecture
    state_size: int

    @nn.compact
    def __call__(self, tokens: jax.Array, cache: Cache) -> tuple[Prior, Cache]:
        """Features of T more tokens [B, T, F] -> the prior that follows each."""
        shape, count = self.shape, tokens.shape[1]
        ages = np.arange(shape.window, dtype=np.int32)[::-1]
        filled = (cache.tokens[:, None] + np.arange(count, dtype=np.int32))[..., None] >= ages
        rows, keys, values = dense(shape.width, "input")(tokens), [], []
        for index in range(shape.layers):
            attention = Attention(shape, name=f"attention{index}")
            mixed, *kept = attention(rms_norm(rows), cache.keys[index], cache.values[index], filled)
            keys.append(kept[0])
            values.append(kept[1])
            rows += mixed
            rows += GatedLayer(shape.hidden, name=f"gated{index}")(rms_norm(rows))
        change = dense(self.state_size, "change_output")(rows)
        rows = rms_norm(rows)
        log_spread = jnp.clip(dense(self.state_size, "spread_output")(rows), *LOG_SPREAD_RANGE)
        prior = Prior(change, log_spread, dense(shape.denoiser_width, "context")(rows))
        return prior, Cache(tuple(keys), tuple(values), cache.tokens + count)


class Denoiser(nn.Module):
    @nn.compact
    def __call__(self, noisy: jax.Array, level: jax.Array, context: jax.Array) -> jax.Array:
        """Noisy token [B, S] at `level` [B, 1] -> the clean token, both in units of the spread.

        The first term is exact for a normal distribution, and the network learns the difference.
        """
        keep, spoil = mixing(level)
        width, inputs = context.shape[-1], jnp.concatenate([noisy, keep, spoil], axis=-1)
        rows = silu(dense(width, "hidden")(silu(dense(width, "input")(inputs) + context)))
        # Pure noise says nothing, so one pass gives exactly the prior's mean.
        return keep * noisy + jnp.where(level < 1, spoil, 0) * dense(noisy.shape[-1], "output")(
            rows
        )


def mixing(level: Any) -> tuple[jax.Array, jax.Array]:
    """The weights of the clean token and of the noise at `level`."""
    return jnp.sin((1 - level) * (np.pi / 2)), jnp.sin(level * (np.pi / 2))
