"""CEM and MPPI: plan continuous actions for any cost, in any world model."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.backend.compiler import compiler_options, needs_ynn
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel

# (predicted states [T, S], the actions that led to them [T, A], *cost_args) -> a number, or [T]
Cost = Callable[..., jax.Array]


class ActionPlan(NamedTuple):
    actions: jax.Array  # [T, A], within the bounds
    cost: jax.Array  # as predicted; infinite if no rollout was finite


@dataclass(frozen=True)
class SamplingPlanner(abc.ABC):
    horizon: int = 25
    samples: int = 256
    iterations: int = 4
    spread: float = 0.7  # of the first samples, in half-widths of the action range
    smoothness: float = 0.7  # correlation of the noise from one step to the next
    uncertainty_penalty: float = 0.0  # times the model's uncertainty, summed over the steps

    def __post_init__(self) -> None:
        if min(self.horizon, self.samples - 1, self.iterations) < 1 or not 0 <= self.smoothness < 1:
            raise InputError(
                "a planner needs a horizon, an iteration, two samples, and a smoothness below 1"
            )

    @property
    def model_calls(self) -> int:
        """Predicted steps in one plan."""
        return self.horizon * self.samples * self.iterations

    @abc.abstractmethod
    def weights(self, costs: jax.Array) -> jax.Array:
        """[K] costs, infinite where not finite -> [K] how much each sample counts."""

    def next_spread(self, spread: jax.Array, fitted: jax.Array) -> jax.Array:
        return spread

    def plan(
        self,
        model: WorldModel,
        cost: Cost,
        state: ArrayLike,
        bounds: tuple[ArrayLike, ArrayLike],
        *,
        cost_args: tuple[Any, ...] = (),
        guess: ArrayLike | None = None,
        seed: int = 0,
    ) -> ActionPlan:
        """The cheapest actions found from a raw `state` [S], between the low and high `bounds`.

        `cost` is compiled once, so pass what changes between calls in `cost_args`.
        """
        now = np.asarray(state, np.float32)
        model = model.for_environment(None, now.size)
        state_size, action_size = model.sizes
        if now.shape != (state_size,):
            raise InputError(f"planning needs a state [{state_size}], not {list(now.shape)}")
        low, high = (np.full(action_size, end, np.float32) for end in bounds)
        if not (np.isfinite([low, high]).all() and (low <= high).all()):
            raise InputError("the action bounds must be finite, with the low one first")
        first = (low + high) / 2 if guess is None else np.asarray(guess, np.float32)
        first = np.broadcast_to(first, (self.horizon, action_size))
        search = _compiled_plan(needs_ynn(model))
        plan: ActionPlan = search(self, cost, model, now, low, high, first, cost_args, seed)
        return plan

    def controller(
        self,
        model: WorldModel,
        cost: Cost,
        bounds: tuple[ArrayLike, ArrayLike],
        *,
        cost_args: tuple[Any, ...] = (),
        replan_every: int = 1,
        seed: int = 0,
    ) -> Callable[[ArrayLike], np.ndarray]:
        """Return `act(state [S]) -> action [A]` for one episode. Each plan starts from the last."""
        if not 1 <= replan_every <= self.horizon:
            raise InputError("replan_every must be from 1 to the horizon")
        generator, on_device = np.random.default_rng(seed), jax.device_put(model)
        ahead, steps = None, 0

        def act(state: ArrayLike) -> np.ndarray:
            nonlocal ahead, steps
            if ahead is None or steps % replan_every == 0:
                options: Any = {"guess": ahead, "seed": int(generator.integers(2**31))}
                plan = self.plan(on_device, cost, state, bounds, cost_args=cost_args, **options)
                ahead = np.asarray(plan.actions)
            action, ahead, steps = ahead[0], np.concatenate([ahead[1:], ahead[-1:]]), steps + 1
            return np.array(action)

        return act


@dataclass(frozen=True)
class Cem(SamplingPlanner):
    """The cross-entropy method: refit the mean and the spread to the cheapest samples."""

    elite_share: float = 0.1

    def weights(self, costs: jax.Array) -> jax.Array:
        elites = min(len(costs), max(2, round(self.elite_share * len(costs))))
        return (costs <= -jax.lax.top_k(-costs, elites)[0][-1]).astype(jnp.float32)

    def next_spread(self, spread: jax.Array, fitted: jax.Array) -> jax.Array:
        return 0.2 * spread + 0.8 * fitted


@dataclass(frozen=True)
class Mppi(SamplingPlanner):
    """Model-predictive path integral: move the mean to an exponentially weighted average."""

    spread: float = 0.4
    temperature: float = 0.1  # as a share of the gap between the lowest and the median cost

    def weights(self, costs: jax.Array) -> jax.Array:
        excess = costs - costs.min()
        gap = jnp.nanmedian(jnp.where(jnp.isfinite(excess), excess, jnp.nan))
        return jnp.exp(-excess / (self.temperature * gap + 1e-20))


@functools.cache
def _compiled_plan(ynn: bool) -> Callable[..., Any]:
    return jax.jit(_plan, static_argnums=(0, 1), compiler_options=compiler_options(ynn))


def _plan(
    planner: SamplingPlanner,
    cost: Cost,
    model: WorldModel,
    state: jax.Array,
    low: jax.Array,
    high: jax.Array,
    guess: jax.Array,
    cost_args: tuple[Any, ...],
    seed: int,
) -> ActionPlan:
    count, (horizon, size) = planner.samples, guess.shape
    model_key, key = jax.random.split(jax.random.key(seed))
    starts = jnp.broadcast_to(state, (count, 1, len(state)))
    carry = model.start(starts, jnp.zeros((count, 0, size), jnp.float32))
    # All candidates meet the same noise, so that luck does not rank them.
    noise = jax.random.normal(model_key, (horizon, *model.noise_shape), jnp.float32)
    noise = jnp.broadcast_to(noise, (count, *noise.shape))
    lags = np.abs(np.subtract.outer(np.arange(horizon), np.arange(horizon)))
    smoothing = np.float32(np.linalg.cholesky(planner.smoothness**lags))

    def costs_of(actions: jax.Array) -> jax.Array:
        prediction = model.unroll(carry, actions, noise)
        costs = jax.vmap(lambda *path: jnp.sum(cost(*path, *cost_args)))(prediction.state, actions)
        if planner.uncertainty_penalty:
            if prediction.uncertainty is None:
                raise InputError("an uncertainty penalty needs an ensemble")
            costs += planner.uncertainty_penalty * prediction.uncertainty.sum(axis=1)
        finite = jnp.isfinite(costs) & jnp.isfinite(prediction.state).all(axis=(1, 2))
        return jnp.where(finite, costs, jnp.inf).astype(jnp.float32)

    def iterate(search: Any, key: jax.Array) -> tuple[Any, None]:
        mean, spread, best = search
        draws = smoothing @ jax.random.normal(key, (count, horizon, size), jnp.float32)
        actions = jnp.clip(mean + spread * draws.at[0].set(0), low, high)  # the mean competes too
        costs = costs_of(actions)
        weights = jnp.where(costs < jnp.inf, planner.weights(costs), 0)
        weights = jnp.where(weights.sum() > 0, weights / weights.sum(), 1 / count)[:, None, None]
        mean = (weights * actions).sum(axis=0)
        fitted = jnp.sqrt((weights * jnp.square(actions - mean)).sum(axis=0))
        found = ActionPlan(actions[costs.argmin()], costs.min())
        best = jax.tree.map(
            lambda new, old: jnp.where(found.cost < best.cost, new, old), found, best
        )
        return (mean, planner.next_spread(spread, fitted), best), None

    guess = jnp.clip(guess, low, high)
    spread = jnp.broadcast_to(planner.spread * (high - low) / 2, guess.shape)
    search = guess, spread, ActionPlan(guess, jnp.float32(jnp.inf))
    return jax.lax.scan(iterate, search, jax.random.split(key, planner.iterations))[0][2]
