"""Receding-horizon control: a pure step, and a thin wrapper that keeps its carry."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxwm.arrays import Array
from jaxwm.errors import InputError
from jaxwm.models.base import Origin
from jaxwm.models.history import History, as_array
from jaxwm.planning.sampling import ActionPlan, Problem, search


class ControlCarry(NamedTuple):
    """What a controller remembers between two steps."""

    history: History  # with a batch of one, up to the last observation
    action: jax.Array  # [A] the last one
    plan: ActionPlan  # what is left of the last plan, and the cost that was predicted for it
    steps: jax.Array
    seed: jax.Array


class Controller:
    """Call it with each observation [S] of one episode, and apply the action [A] that it returns.

    For a loop of your own under `jit`, `vmap` or `scan`, use the pure `init` and `step`.
    """

    def __init__(self, problem: Problem, replan_every: int, seed: int) -> None:
        self._problem = replace(problem, model=jax.device_put(problem.model))
        self._replan_every, self._seed = replan_every, seed
        self._carry: ControlCarry | None = None

    def __call__(self, observation: ArrayLike) -> np.ndarray:
        self._carry, action = self.step(self._carry or self.init(observation), observation)
        return np.array(action)

    def init(self, observation: ArrayLike, seed: "int | Array | None" = None) -> ControlCarry:
        """The carry before an episode's first step, from its first observation [S]."""
        problem, state = self._for(observation)
        carry: ControlCarry = problem.run(_init, state, self._seed if seed is None else seed)
        return carry

    def step(self, carry: ControlCarry, observation: ArrayLike) -> tuple[ControlCarry, Array]:
        """The next carry and the action [A], for an observation [S].

        Raises:
            InputError: if the observation has another shape.
        """
        problem, state = self._for(observation)
        carry = problem.run(_step, carry, state, self._replan_every)
        return carry, carry.action

    def _for(self, observation: ArrayLike) -> tuple[Problem, Array]:
        state, problem = as_array(observation), self._problem
        model = problem.model.for_environment(None, state.size)
        if state.shape != model.sizes[:1]:
            raise InputError(f"planning needs a state [{model.sizes[0]}], not {list(state.shape)}")
        return replace(problem, model=model), state


def _init(problem: Problem, state: jax.Array, seed: jax.Array) -> ControlCarry:
    bounds, origin = jnp.asarray(problem.bounds), problem.origin or Origin.none()
    resting, middle = problem.model.resting_actions + origin.action, bounds.mean(axis=0)
    history = History.of(state[None].astype(bounds.dtype), len(middle)).filled(resting)
    ahead = jnp.broadcast_to(middle, (problem.planner.horizon, len(middle)))
    # The first step adds this observation once more, after one more resting action.
    action = jnp.asarray(resting[-1] if len(resting) else middle)
    plan = ActionPlan(ahead, jnp.float32(0))
    return ControlCarry(history, action, plan, jnp.int32(0), jnp.uint32(seed))


def _step(problem: Problem, carry: ControlCarry, state: jax.Array, every: int) -> ControlCarry:
    state = state.astype(carry.history.states.dtype)
    history = carry.history.after(carry.action[None, None], state[None, None])
    key = jax.random.fold_in(jax.random.key(carry.seed), carry.steps)
    actions, cost = jax.lax.cond(
        carry.steps % every == 0,
        lambda: search(problem, history, carry.plan.actions, key),
        lambda: carry.plan,
    )
    rest = ActionPlan(jnp.concatenate([actions[1:], actions[-1:]]), cost)
    return ControlCarry(history, actions[0], rest, carry.steps + 1, carry.seed)
