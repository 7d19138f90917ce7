"""Train the Diffusion Forcing transformer."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.conditioning import Conditioning
from jaxwm.errors import InputError
from jaxwm.families.diffusion.model import DiffusionModel
from jaxwm.families.diffusion.network import Architecture, Cache, mixing
from jaxwm.families.diffusion.tokens import Params, Past, Tokens, init_params
from jaxwm.models.base import WorldModel
from jaxwm.models.rollout import scan_steps, window_noise
from jaxwm.training.batches import Draws
from jaxwm.training.corpus import Corpus, Rows
from jaxwm.training.learner import Learner
from jaxwm.training.losses import robust, with_products
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

FORCED_SHARE = 0.25  # of an unrolled phase's windows; the others are fed their own samples
MAX_SNR = 5.0  # a token's weight is min(SNR, 5), as in the paper
MAX_RESIDUAL = 6.0  # in spreads; the denoiser does not learn from rarer surprises


def diffusion_learner(
    corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None
) -> Learner:
    environments, shape = corpus.environments, recipe.network
    assert isinstance(shape, Architecture)
    if init is None:
        data = corpus.rows(recipe)
        conditioning = data.conditioning or Conditioning.identity(*environments.canonical.sizes)
        params = init_params(seed, shape, conditioning, len(environments.names))
    elif not isinstance(init, DiffusionModel):
        raise InputError("only a diffusion model can be fine-tuned as one")
    elif init.environments.schemas != environments.schemas:
        known = " and ".join(init.environments.names)
        raise InputError(f"the model to fine-tune needs data with the state layout of {known}")
    else:
        normalizers = jax.device_get((init.state_normalizer, init.action_normalizer))
        corpus = Corpus(corpus.datasets, environments, *normalizers)
        data, params = corpus.rows(recipe), jax.device_get(init.params)
        conditioning, shape = jax.device_get(init.conditioning), init.architecture

    return Learner(
        params=params,
        data=data._replace(conditioning=conditioning),
        loss=lambda phase: forcing_loss(recipe, phase, shape),
        to_model=lambda params: DiffusionModel(
            params, *corpus.normalizers, conditioning, shape, environments
        ),
        cpu_chunk=lambda phase: max(48, 256 // phase.horizon),
    )


def shape_weight(recipe: Recipe) -> float:
    """Of the spread's and the denoiser's losses: a tenth of the usual size of the mean's loss.

    They have layers of their own, which learn at any weight. The shared ones are left to the mean.
    """
    return 0.1 * (recipe.robust_knee or 0.01**2)


def forcing_loss(recipe: Recipe, phase: Phase, shape: Architecture) -> Loss:
    """Diffusion Forcing: each token is noised to a level of its own, and denoised from its past.

    In an unrolled phase, most windows are instead fed the model's own samples, with gradients
    through every step; those train the mean alone.
    """

    def loss(params: Params, data: Rows, draws: Draws) -> jax.Array:
        windows, environment = (
            data.windows(draws.starts, phase.horizon),
            data.environment_of(draws.starts),
        )
        batch, (count, size) = len(windows), data.masks.shape
        mask = data.masks[environment][:, None]
        assert data.conditioning is not None
        which = jax.nn.one_hot(environment, count)[:, None]
        tokens = Tokens(
            shape, with_products(params, recipe.products), data.conditioning, mask, which
        )

        noise = window_noise(0, draws.seeds, phase.horizon, (size + 3,))
        noise, uniform = noise[..., :size], jax.scipy.special.ndtr(noise[..., size:])
        levels, temperature = uniform[..., :1], uniform[:, 0, 1:2]
        forced = uniform[:, 0, 2:] < (FORCED_SHARE if phase.unrolled else np.inf)  # [B, 1]

        def step(past: Past, action: jax.Array, now: tuple) -> tuple[Past, tuple]:
            truth, noise, level = now
            belief, cache = tokens.prior(past, action)
            mean, spread = jax.lax.stop_gradient((belief.mean, belief.spread))
            residual = jnp.where(mask[:, 0], (truth - mean) / spread, 0)
            target, (keep, spoil) = residual.clip(-MAX_RESIDUAL, MAX_RESIDUAL), mixing(level)
            clean = tokens.denoise(belief, keep * target + spoil * noise, level)
            estimate = mean + spread * jax.lax.stop_gradient(clean + keep * (residual - target))
            own = belief.mean + temperature * spread * noise
            past = Past(jnp.where(forced, estimate, own), jnp.where(forced, level, 0), cache)
            return past, (belief.mean, belief.spread, clean - target)

        start = Past(windows[:, 0, :size], jnp.zeros((batch, 1)), Cache.empty(shape, batch))
        truth = jnp.where(mask, windows[:, 1:, :size], 0)
        _, (means, spreads, misses) = scan_steps(
            step, start, windows[:, :-1, size:], (truth, noise, levels)
        )

        def over_columns(values: jax.Array) -> jax.Array:
            return jnp.where(mask, values, 0).sum(axis=2) / mask.sum(axis=2)

        mean_loss = robust(over_columns(jnp.square(means - truth)), recipe.robust_knee)
        # The Laplace likelihood: the spread follows the usual miss, and not the rare large one.
        distance = np.sqrt(2) * jnp.abs(jax.lax.stop_gradient(means) - truth) / spreads
        spread_loss = jnp.log(spreads) + MAX_RESIDUAL * jnp.log1p(distance / MAX_RESIDUAL)
        keep, spoil = mixing(levels)
        weight = jnp.minimum(jnp.square(keep / (spoil + 1e-6)), MAX_SNR)
        shape_loss = over_columns(spread_loss + weight * jnp.square(misses))
        return (mean_loss + shape_weight(recipe) * forced * shape_loss).mean(axis=1)

    return loss
