"""The planner and the feedback controller. Each sees what was observed and nothing else."""

import functools
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.backend.compiler import compiler_options
from jaxwm.cart.declared import CORE_WORLDS, FORCES, STARTS
from jaxwm.cart.world import (
    FORCE_LIMIT,
    Controller,
    Decision,
    Remembering,
    interval_cost,
    run_cases,
)
from jaxwm.models.base import WorldModel
from jaxwm.models.history import History
from jaxwm.planning.beam import Expansion, beam_search

_STARTS_PER_SEARCH = 1024  # their candidates stay in a core's cache


def planner(model: WorldModel, horizon: int, beam_width: int) -> Controller:
    """Search `horizon` forces ahead in `model`, apply the first, and search again."""

    # float32 would break near-ties between forces differently from the evaluator's float64.
    with jax.enable_x64():
        on_device = jax.device_put(model)

    resting = np.asarray(model.resting_actions)

    def decide(states: np.ndarray, forces: np.ndarray) -> Decision:
        first = max(0, states.shape[1] - model.context)
        history = History(states[:, first:], forces[:, first:, None]).filled(resting)
        with jax.enable_x64():
            return Decision(*np.asarray(_search_all(on_device, history, horizon, beam_width)).T)

    return Remembering(decide)


@functools.partial(jax.jit, static_argnums=(2, 3), compiler_options=compiler_options())
def _search_all(model: WorldModel, history: History, horizon: int, width: int) -> jax.Array:
    count = len(history.states)
    searches = -(-count // _STARTS_PER_SEARCH)

    def batched(rows: jax.Array) -> jax.Array:
        rows = jnp.pad(rows, ((0, -count % searches), (0, 0), (0, 0)))
        return rows.reshape(searches, len(rows) // searches, *rows.shape[1:])

    batches = jax.tree.map(batched, history)
    results: jax.Array = jax.lax.map(lambda batch: _search(model, batch, horizon, width), batches)
    return results.reshape(-1, 2)[:count]


def _search(model: WorldModel, history: History, horizon: int, width: int) -> jax.Array:
    """N histories -> [N, 2]: the first force of the best plan, and the model calls spent."""
    forces = jnp.array(FORCES)

    def expand(carry: Any, choice: jax.Array, key: jax.Array) -> Expansion:
        noise = jax.random.normal(key, (1, *model.noise_shape), jnp.float32)
        carry, prediction = model.step(carry, forces[choice].reshape(1, 1), noise)
        x, v = prediction.state[0]
        return Expansion(carry, interval_cost(x, v, forces[choice]))

    # Each node is the model's carry for a batch of one.
    roots = jax.tree.map(lambda leaf: leaf[:, None], model.begin(history))
    plan = beam_search(expand, roots, choices=len(FORCES), depth=horizon, width=width)
    # With no finite prediction there is no force to stand behind, and the case fails.
    first = jnp.where(plan.cost < jnp.inf, forces[plan.choices[:, 0]], jnp.nan)
    return jnp.stack([first, plan.model_calls], axis=1)


def feedback(gains: Any) -> Controller:
    """`-gains[0] * x - gains[1] * v`, any force up to the planner's limit."""
    return lambda states: np.clip(-(states * gains).sum(axis=1), -FORCE_LIMIT, FORCE_LIMIT)


def tune_gains() -> tuple[float, float]:
    """The default gains: most successes on the four development cases, then least cost."""
    grid = np.array(list(product(np.arange(0.5, 40.5, 0.5), np.arange(0.25, 15.25, 0.25))))
    cases = [
        run_cases(feedback(grid), np.tile(start, (len(grid), 1)), world)
        for start, world in product(STARTS["development"], CORE_WORLDS)
    ]
    successes, cost = np.sum([(case.success, case.cost) for case in cases], axis=0)
    position_gain, speed_gain = grid[np.lexsort((cost, -successes))[0]].tolist()
    return position_gain, speed_gain
