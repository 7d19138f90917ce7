"""DDIM sampling, one token at a time or over many tokens at once."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp

from jaxwm.errors import InputError
from jaxwm.families.diffusion.network import mixing
from jaxwm.families.diffusion.tokens import Belief, Past, Tokens
from jaxwm.models.rollout import scan_steps

Schedule = Literal["autoregressive", "pyramid", "full"]
MAX_PASSES = 1000


@dataclass(frozen=True)
class Sampling:
    passes: int = 20  # per token; 1 gives the prior's mean, whatever the noise
    schedule: Schedule = "autoregressive"
    stabilization: float = 0.0  # the noise level that a finished token is said to have

    def __post_init__(self) -> None:
        if not 1 <= self.passes <= MAX_PASSES or self.passes != int(self.passes):
            raise InputError(f"denoising takes 1 to {MAX_PASSES} passes, not {self.passes}")
        if self.schedule not in get_args(Schedule):
            raise InputError(f"the schedule must be one of {', '.join(get_args(Schedule))}")
        if not 0 <= self.stabilization < 1:
            raise InputError(f"stabilization must be from 0 to below 1, not {self.stabilization}")


def sample_token(
    tokens: Tokens, sampling: Sampling, past: Past, action: jax.Array, noise: jax.Array
) -> Past:
    """Finish the next token. The transformer runs once, and only the denoiser repeats."""
    belief, cache = tokens.prior(past, action)

    def denoise(noisy: jax.Array, done: jax.Array) -> tuple[jax.Array, None]:
        return _denoise(tokens, sampling, belief, noisy, done)[0], None

    # The first pass is known without the network: it finds the mean, and only shrinks the noise.
    noisy = noise * mixing(jnp.float32(1 - 1 / sampling.passes))[1]
    clean, _ = jax.lax.scan(denoise, noisy, jnp.arange(1, sampling.passes, dtype=jnp.int32))
    level = jnp.full_like(past.level, sampling.stabilization)
    return Past(belief.mean + belief.spread * clean, level, cache)


def sample_together(
    tokens: Tokens, sampling: Sampling, past: Past, actions: jax.Array, noise: jax.Array
) -> jax.Array:
    """Denoise many tokens in each pass: actions [B, T, A] and noise [B, T, S] -> [B, T, S].

    "full" takes all tokens down one level per pass. In "pyramid" each token is one pass behind
    the one before it, so only a band of `passes` tokens is in work at any time.
    """
    passes, steps = sampling.passes, actions.shape[1]

    def advance(past: Past, action: jax.Array, token: Any) -> tuple[Past, Any]:
        """One pass on one token, given the estimates before it."""
        noisy, done = token
        belief, cache = tokens.prior(past, action)
        lower, clean = _denoise(tokens, sampling, belief, noisy, done)
        level = jnp.where(done + 1 == passes, sampling.stabilization, _level(done, passes))
        state = belief.mean + belief.spread * clean
        return Past(state, level, cache), (lower, state)

    def sweep(past: Past, actions: jax.Array, noisy: jax.Array, done: Any) -> Any:
        done = jnp.broadcast_to(done, (*noisy.shape[:2], 1))
        return scan_steps(advance, past, actions, (noisy, done))[1]

    if sampling.schedule == "full":

        def lower_all(done: jax.Array, carry: Any) -> Any:
            return sweep(past, actions, carry[0], done)

        return jax.lax.fori_loop(jnp.int32(0), passes, lower_all, (noise, noise))[1]

    # The pyramid first grows to its full height, and then moves on by one token per pass.
    actions, noise = (jnp.pad(x, ((0, 0), (0, passes), (0, 0))) for x in (actions, noise))
    behind = jnp.arange(passes, dtype=jnp.int32)[:, None]

    def grow(done: jax.Array, band: jax.Array) -> jax.Array:
        lower, _ = sweep(past, actions[:, :passes], band, jnp.maximum(done - behind, 0))
        return jnp.where(behind <= done, lower, band)

    def move_on(carry: Any, first: jax.Array) -> tuple[Any, jax.Array]:
        past, band = carry
        ahead = jax.lax.dynamic_slice_in_dim(actions, first, passes, axis=1)
        last_pass = jnp.full((len(band), 1), passes - 1, jnp.int32)
        past, (_, state) = advance(past, ahead[:, 0], (band[:, 0], last_pass))
        lower, _ = sweep(past, ahead[:, 1:], band[:, 1:], passes - 1 - behind[1:])
        return (past, jnp.concatenate([lower, noise[:, first + passes, None]], axis=1)), state

    band = jax.lax.fori_loop(jnp.int32(0), passes - 1, grow, noise[:, :passes])
    _, states = jax.lax.scan(move_on, (past, band), jnp.arange(steps, dtype=jnp.int32))
    return states.swapaxes(0, 1)


def _denoise(
    tokens: Tokens, sampling: Sampling, belief: Belief, noisy: jax.Array, done: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The DDIM step of a token after `done` passes: its next noisy form, and its estimate."""
    level, lower = _level(done, sampling.passes), _level(done + 1, sampling.passes)
    clean = tokens.denoise(belief, noisy, level)
    (keep, spoil), (keep_next, spoil_next) = mixing(level), mixing(lower)
    return keep_next * clean + spoil_next / spoil * (noisy - keep * clean), clean


def _level(done: jax.Array, passes: int) -> jax.Array:
    return 1 - done.astype(jnp.float32) / passes
