"""From a recipe to its optax transformation."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import jax
import optax

from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.soap import soap

WARMUP_UPDATES = 200


def make_optimizer(
    recipe: Recipe, lengths: Sequence[int], members: int = 0
) -> optax.GradientTransformation:
    """Clip, then AdamW or SOAP. `lengths` gives the updates in each phase.

    With `members`, the parameters' first axis holds separate models, and each is treated alone.
    """
    schedules = list(map(phase_schedule, recipe.phases, lengths))
    rate = optax.join_schedules(schedules, list(accumulate(lengths[:-1])))
    method = {"adamw": optax.adamw, "soap": partial(soap, limit=recipe.step_limit)}[
        recipe.optimizer
    ]
    one = optax.chain(
        optax.clip_by_global_norm(recipe.clip_norm), method(rate, weight_decay=recipe.weight_decay)
    )
    if not members:
        return one

    def update(updates: Any, state: Any, params: Any = None) -> Any:
        # Under vmap, SOAP's rare branches would run at every step.
        return jax.lax.map(lambda member: one.update(*member), (updates, state, params))

    return optax.GradientTransformation(jax.vmap(one.init), update)


def phase_schedule(phase: Phase, updates: int) -> optax.Schedule:
    peak = phase.learning_rate
    if not phase.annealed:
        return optax.constant_schedule(peak)
    warmup = max(1, min(WARMUP_UPDATES, updates // 8))
    rise = optax.linear_schedule(peak / warmup, peak, warmup)
    return optax.join_schedules([rise, optax.linear_schedule(peak, 0, updates - warmup)], [warmup])
