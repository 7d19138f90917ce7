"""Train the object-centred model, on one number of bodies or on several at once."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.data.conditioning import MIN_DEVIATION, MIN_STEP_DEVIATION
from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.errors import InputError
from jaxwm.families.objects.model import BodyLayout, ObjectModel, Widths, init_params
from jaxwm.models.base import WorldModel
from jaxwm.models.rollout import scan_steps
from jaxwm.training.batches import Draws
from jaxwm.training.corpus import Corpus, Rows
from jaxwm.training.learner import Learner
from jaxwm.training.losses import robust, with_products
from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.update import Loss

POSITION_WEIGHT = 3.0  # against 1 for any other field: a planner asks where things end up


def objects_learner(corpus: Corpus, recipe: Recipe, seed: int, init: WorldModel | None) -> Learner:
    schema = corpus.environments.canonical
    layout, count = BodyLayout.of(schema), len(schema.interchangeable)
    # The network is the same for every ordering of the bodies, and does its own conditioning.
    data = corpus.rows(replace(recipe, relabelled=False, conditioned=False))
    if init is None:
        statistics, widths = _statistics(corpus, layout), recipe.network
        assert isinstance(widths, Widths)
        model = ObjectModel(init_params(seed, layout, widths), *statistics, layout, count, widths)
    elif not isinstance(init, ObjectModel) or init.layout != layout:
        raise InputError("only an objects model of the same robot and bodies can be fine-tuned")
    else:
        model = replace(jax.device_get(init), bodies=count)
    return Learner(
        params=model.params,
        data=data,
        loss=lambda phase: _loss(corpus, model, recipe, phase),
        to_model=lambda params: replace(model, params=params),
        cpu_chunk=lambda phase: max(48, 128 // phase.horizon),
    )


def _statistics(corpus: Corpus, layout: BodyLayout) -> tuple[Normalizer, Any]:
    """The standardiser and the gain, with all bodies pooled."""
    sample, steps = corpus.sample()
    size, scale = steps.shape[1], corpus.state_normalizer.scale

    def pooled(statistic: Any, states: np.ndarray) -> np.ndarray:
        robot, bodies = layout.split(states)
        return np.concatenate([statistic(robot, axis=0), statistic(bodies, axis=(0, 1))])

    raw = Normalizer.beside(*corpus.normalizers).denormalize(sample.astype(np.float64))
    states, actions = raw[:, :size], raw[:, size:]
    half_range = pooled(np.max, scale[None])
    mean = np.concatenate([pooled(np.nanmean, states), actions.mean(axis=0)])
    deviation = np.maximum(
        np.concatenate([pooled(np.nanstd, states), actions.std(axis=0)]),
        MIN_DEVIATION * np.concatenate([half_range, corpus.action_normalizer.scale]),
    )
    gain = np.sqrt(pooled(np.nanmean, np.square(steps * scale, dtype=np.float64)))
    gain = np.maximum(gain, MIN_STEP_DEVIATION * half_range)
    return Normalizer(np.float32(mean), np.float32(deviation)), np.float32(gain)


def field_weights(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that averages each field's columns [S, fields], and each field's weight."""
    sizes = [field.size for field in schema.fields]
    weights = [POSITION_WEIGHT if field.kind == "position" else 1 for field in schema.fields]
    averaging = np.repeat(np.diag(1 / np.array(sizes, np.float32)), sizes, axis=0)
    return averaging, np.array(weights, np.float32)


def _loss(corpus: Corpus, model: ObjectModel, recipe: Recipe, phase: Phase) -> Loss:
    """Each field has a robust loss of its own, so that one tumbling body drowns no other."""
    averaging, weights = field_weights(corpus.environments.canonical)
    size, scale = model.sizes[0], corpus.state_normalizer.scale
    whole = Normalizer.beside(*corpus.normalizers)

    def loss(params: Any, data: Rows, draws: Draws) -> jax.Array:
        windows = whole.denormalize(data.windows(draws.starts, phase.horizon))
        mask = data.masks[data.environment_of(draws.starts)].astype(jnp.float32)
        present = model.layout.split(mask)[1][..., 0]
        trained = replace(model, params=with_products(params, recipe.products))

        def step(state: jax.Array, action: jax.Array, truth: jax.Array) -> tuple[Any, Any]:
            state = trained.advance(state, action, present)
            return state if phase.unrolled else truth, state

        truth = windows[:, 1:, :size]
        _, predicted = scan_steps(step, windows[:, 0, :size], windows[:, :-1, size:], truth)
        errors = robust(jnp.square((predicted - truth) / scale) @ averaging, recipe.robust_knee)
        counted = (mask @ averaging) * weights
        return (errors.mean(axis=1) * counted).sum(axis=1) / counted.sum(axis=1)

    return loss
