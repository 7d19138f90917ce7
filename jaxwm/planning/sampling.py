"""CEM and MPPI: plan continuous actions for any cost, in any world model."""

import abc
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.arrays import Array, PyTree, namespace
from jaxwm.backend.compiler import compiler_options, is_tracing, needs_ynn
from jaxwm.errors import InputError
from jaxwm.models.base import Origin, WorldModel
from jaxwm.models.history import History, as_array

# (predicted states [T, S], the actions that led to them [T, A], *cost_args) -> a number, or [T]
Cost = Callable[..., jax.Array]
Bounds = tuple[ArrayLike, ArrayLike]

if TYPE_CHECKING:
    from jaxwm.planning.controller import Controller


class ActionPlan(NamedTuple):
    actions: jax.Array  # [T, A], within the bounds
    cost: jax.Array  # as predicted; infinite if no rollout was finite


@dataclass(frozen=True)
class SamplingPlanner(abc.ABC):
    """The settings that CEM and MPPI share. Unusable values raise `InputError`."""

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
        bounds: Bounds,
        *,
        past_actions: ArrayLike | None = None,
        cost_args: tuple[PyTree, ...] = (),
        guess: ArrayLike | None = None,
        seed: int = 0,
    ) -> ActionPlan:
        """The cheapest actions that the search finds. It works under `jit` and `vmap`.

        Args:
            model: predicts what actions lead to.
            cost: from predicted states [T, S], the actions that led to them [T, A] and
                `cost_args`, to a number or one per step. It is compiled once.
            state: the present state [S], or the observed ones [C, S], oldest first.
            bounds: the lowest and the highest action, each a number or [A].
            past_actions: those between the observed states, [C - 1, A].
            cost_args: arrays that may change from call to call, such as a goal.
            guess: actions [T, A] to search around. Default: the middle of the bounds.
            seed: for the samples.

        Raises:
            InputError: if a shape does not fit the model, or the bounds are not finite.
        """
        now = as_array(state)
        model = model.for_environment(None, now.shape[-1] if now.ndim else 0)
        history = History.checked(now, past_actions, model.sizes, "planning")
        problem = Problem.of(self, model, cost, bounds, cost_args)
        first = problem.bounds.mean(axis=0) if guess is None else as_array(guess)
        first = namespace(first).broadcast_to(first, (self.horizon, model.sizes[1]))
        plan: ActionPlan = problem.run(_seeded_search, history, first, seed)
        return plan

    def controller(
        self,
        model: WorldModel,
        cost: Cost,
        bounds: Bounds,
        *,
        cost_args: tuple[PyTree, ...] = (),
        replan_every: int = 1,
        seed: int = 0,
    ) -> "Controller":
        """Return `act(state [S]) -> action [A]` for one episode; see `Controller`.

        It keeps the history that the model wants, and plans every `replan_every` steps, each time
        from the last plan. The other arguments and the errors are those of `plan`.
        """
        from jaxwm.planning.controller import Controller

        if not 1 <= replan_every <= self.horizon:
            raise InputError("replan_every must be from 1 to the horizon")
        return Controller(Problem.of(self, model, cost, bounds, cost_args), replan_every, seed)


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


def action_bounds(bounds: Bounds, size: int) -> np.ndarray:
    """[2, A] float64, or an `InputError`."""
    try:
        low, high = (np.full(size, end, np.float64) for end in bounds)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be a low and a high action, each a number or [{size}]"
        ) from None
    if not (np.isfinite([low, high]).all() and (low <= high).all()):
        raise InputError("the action bounds must be finite, with the low one first")
    return np.stack([low, high])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """All that a plan needs but the observations, as one argument for `jit`."""

    planner: SamplingPlanner = field(metadata={"static": True})
    cost: Cost = field(metadata={"static": True})
    model: WorldModel  # for values less `origin`
    origin: Origin | None
    bounds: Array  # [2, A]
    cost_args: tuple[PyTree, ...]

    @classmethod
    def of(
        cls,
        planner: SamplingPlanner,
        model: WorldModel,
        cost: Cost,
        bounds: Bounds,
        cost_args: tuple[PyTree, ...],
    ) -> "Problem":
        origin, model = (None, model) if is_tracing() else model.centred()
        limits = action_bounds(bounds, model.sizes[1]).astype(np.float64 if origin else np.float32)
        return cls(planner, cost, model, origin, limits, cost_args)

    def run(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """`function(self, *arguments)`, compiled, and in float64 if the origin needs that."""
        if is_tracing():
            return function(self, *arguments)
        compiled = _compiled(function, needs_ynn(self.model))
        if self.origin is None:
            return compiled(self, *arguments)
        with jax.enable_x64():  # outside, JAX would narrow the results at their first use
            return jax.device_get(compiled(self, *arguments))


@functools.cache
def _compiled(function: Callable[..., PyTree], ynn: bool) -> Callable[..., PyTree]:
    return jax.jit(function, compiler_options=compiler_options(ynn))


def _seeded_search(problem: Problem, history: History, guess: jax.Array, seed: int) -> ActionPlan:
    return search(problem, history, guess, jax.random.key(seed))


def search(problem: Problem, history: History, guess: jax.Array, key: jax.Array) -> ActionPlan:
    """One plan, from a history with a batch of one and around the actions `guess` [T, A]."""
    planner, model, origin = problem.planner, problem.model, problem.origin or Origin.none()
    count, (horizon, size) = planner.samples, guess.shape
    low, high = jnp.asarray(problem.bounds - origin.action, jnp.float32)
    model_key, key = jax.random.split(key)
    one = model.begin(origin.taken_from(history))
    carry = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape[1:])), one)
    # All candidates meet the same noise, so that luck does not rank them.
    noise = jax.random.normal(model_key, (horizon, *model.noise_shape), jnp.float32)
    noise = jnp.broadcast_to(noise, (count, *noise.shape))
    lags = np.abs(np.subtract.outer(np.arange(horizon), np.arange(horizon)))
    smoothing = np.float32(np.linalg.cholesky(planner.smoothness**lags))

    def costs_of(actions: jax.Array) -> jax.Array:
        prediction = model.unroll(carry, actions, noise)
        paths = prediction.state + origin.state, actions + origin.action
        costs = jax.vmap(lambda *path: jnp.sum(problem.cost(*path, *problem.cost_args)))(*paths)
        if planner.uncertainty_penalty:
            if prediction.uncertainty is None:
                raise InputError("an uncertainty penalty needs an ensemble")
            costs += planner.uncertainty_penalty * prediction.uncertainty.sum(axis=1)
        finite = jnp.isfinite(costs) & jnp.isfinite(prediction.state).all(axis=(1, 2))
        return jnp.where(finite, costs, jnp.inf).astype(jnp.float32)

    def iterate(so_far: PyTree, key: jax.Array) -> tuple[PyTree, None]:
        mean, spread, best = so_far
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

    guess = jnp.clip(jnp.asarray(guess - origin.action, jnp.float32), low, high)
    spread = jnp.broadcast_to(planner.spread * (high - low) / 2, guess.shape)
    first = guess, spread, ActionPlan(guess, jnp.float32(jnp.inf))
    best = jax.lax.scan(iterate, first, jax.random.split(key, planner.iterations))[0][2]
    return ActionPlan(best.actions + origin.action, best.cost)
