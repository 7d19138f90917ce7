"""From a recipe to its optax transformation."""

from collections.abc import Sequence
from itertools import accumulate

import optax

from jaxwm.training.recipes import Phase, Recipe
from jaxwm.training.soap import soap

WARMUP_UPDATES = 200


def make_optimizer(recipe: Recipe, lengths: Sequence[int]) -> optax.GradientTransformation:
    """Clip, then AdamW or SOAP. `lengths` gives the updates in each phase."""
    schedules = list(map(_phase_schedule, recipe.phases, lengths))
    rate = optax.join_schedules(schedules, list(accumulate(lengths[:-1])))
    method = {"adamw": optax.adamw, "soap": soap}[recipe.optimizer]
    return optax.chain(
        optax.clip_by_global_norm(recipe.clip_norm), method(rate, weight_decay=recipe.weight_decay)
    )


def _phase_schedule(phase: Phase, updates: int) -> optax.Schedule:
    peak = phase.learning_rate
    if not phase.annealed:
        return optax.constant_schedule(peak)
    warmup = max(1, min(WARMUP_UPDATES, updates // 8))
    rise = optax.linear_schedule(peak / warmup, peak, warmup)
    return optax.join_schedules([rise, optax.linear_schedule(peak, 0, updates - warmup)], [warmup])
