"""The planner and what it is compared with. Each sees the observation and the goal, and no more."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.arrays import Json
from jaxwm.models.base import WorldModel
from jaxwm.models.history import History
from jaxwm.ogbench.cube import scene
from jaxwm.ogbench.cube.moves import after_stride, next_actions
from jaxwm.ogbench.cube.search import Search, best_choice, move_of
from jaxwm.ogbench.tasks import CubeControllerName
from jaxwm.planning.proposal import Proposal
from jaxwm.planning.sampling import Cem

_CEM_STRIDE = 5
_AT_GOAL = 0.35
_SQUARELY = 0.2  # a cube that is to carry another has to be this near to its goal
_IN_THE_WAY = 0.6  # between centres, seen from above


@dataclass(frozen=True)
class Agent:
    """All that the controllers are made from."""

    model: WorldModel
    proposal: Proposal
    search: Search = Search()  # noqa: RUF009
    cem: Cem = Cem(horizon=20, samples=96, iterations=3)  # noqa: RUF009


class Controller:
    """Acts through one episode, and counts its decisions and the model's predicted steps."""

    def __init__(self, name: CubeControllerName, agent: Agent, goal: np.ndarray, seed: int) -> None:
        self.decisions = self.model_calls = 0
        self._agent, self._generator = agent, np.random.default_rng(seed)
        # The goal observation is not seeded, and its cubes tremble by far less than a millimetre.
        self._goals = scene.positions(goal).round(2).astype(np.float32)
        policies: dict[str, Callable[[], Iterator[np.ndarray]]] = {
            "planner": lambda: self._moves(self._searched),
            "rule": lambda: self._moves(lambda places: rule_choice(places, self._goals)),
            "random": lambda: self._moves(self._random),
            "cem": self._raw_actions,
            "nothing": lambda: repeat(np.zeros(agent.model.sizes[1])),
        }
        self._actions = policies[name]()
        self._last: np.ndarray | None = None

    def act(self, observation: np.ndarray) -> np.ndarray:
        self._state = np.asarray(observation, np.float32)
        if self._last is None:
            model = self._agent.model
            history = History.of(self._state[None], model.sizes[1])
            self._history = history.filled(np.asarray(model.resting_actions))
        else:
            self._history = self._history.after(self._last[None, None], self._state[None, None])
        self._last = np.asarray(next(self._actions), np.float32)
        return self._last

    def story(self) -> list[Json]:
        return []

    def _moves(self, choose: Callable[[np.ndarray], int]) -> Iterator[np.ndarray]:
        while True:
            self.decisions += 1
            choice, over = choose(scene.positions(self._state)), False
            move = _move_of(self._state, self._goals, choice)
            while not over:
                yield from np.asarray(
                    _stride(self._agent.proposal, self._state, move, self._seed())
                )
                move, over = _after_stride(self._state, move)

    def _searched(self, places: np.ndarray) -> int:
        agent, key = self._agent, jax.random.key(self._seed())
        inputs = agent.search, agent.model, agent.proposal, self._history, self._goals, key
        choice, calls = best_choice(*inputs)
        self.model_calls += int(calls)
        return int(choice)

    def _random(self, places: np.ndarray) -> int:
        gaps = np.linalg.norm(places - self._goals, axis=1)
        return int(self._generator.choice(np.flatnonzero(gaps >= min(_AT_GOAL, gaps.max()))))

    def _raw_actions(self) -> Iterator[np.ndarray]:
        cem, model = self._agent.cem, self._agent.model
        options: Any = {"cost_args": (self._goals,), "replan_every": _CEM_STRIDE}
        act = cem.controller(model, _shaped_cost, (-1, 1), seed=self._seed(), **options)
        while True:
            self.decisions += 1
            self.model_calls += cem.model_calls
            for _ in range(_CEM_STRIDE):
                yield act(self._state)

    def _seed(self) -> int:
        return int(self._generator.integers(2**31))


def rule_choice(places: np.ndarray, goals: np.ndarray) -> int:
    """A choice for `move_of` by the rules of the blocks world, from positions [N, 3].

    Take a free cube to a goal that is empty and supported, the lowest goal first. If there is
    none, park a free cube that is in the way of another.
    """

    def relation(these: np.ndarray, those: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[i, j]: whether those[j] is in the column of these[i], and how far above it."""
        apart = those[None] - these[:, None]
        column = np.linalg.norm(apart[..., :2], axis=2) < _IN_THE_WAY
        return column & ~np.eye(len(these), dtype=bool), apart[..., 2] / scene.EDGE

    column, height = relation(places, places)
    covers = column & (height > 0.5)
    column, height = relation(goals, places)
    blocks = column & (height > -0.5)
    column, height = relation(goals, goals)
    supports = column & (height < -0.5)

    gaps = np.linalg.norm(places - goals, axis=1)
    settled = gaps < np.where(supports.any(axis=0), _SQUARELY, _AT_GOAL)
    supported = ~(supports & ~settled).any(axis=1)
    done, free = settled & supported, ~covers.any(axis=1)
    ready = ~done & free & supported & ~(blocks & ~done).any(axis=1)
    if ready.any():
        return int(np.where(ready, goals[:, 2], np.inf).argmin())
    hinders = ((covers | blocks) & ~done[:, None]).any(axis=0)
    return len(goals) + int(np.argmax(4 * free + 2 * hinders + ~done))


def _shaped_cost(states: jax.Array, actions: jax.Array, goals: jax.Array) -> jax.Array:
    """The cubes' distances from their goals, and a pull towards the nearest misplaced cube."""
    places = scene.positions(states)
    gaps = jnp.linalg.norm(places - goals, axis=2)
    reach = jnp.linalg.norm(places - states[:, None, scene.EFFECTOR], axis=2)
    return gaps.sum(axis=1) + 0.5 * (reach + 100 * (gaps[0] < _AT_GOAL)).min(axis=1)


@jax.jit
def _stride(proposal: Proposal, state: jax.Array, move: Any, seed: int) -> jax.Array:
    states, moves = jax.tree.map(lambda leaf: leaf[None], (state, move))
    return next_actions(proposal, states, moves, jax.random.key(seed))[0]


_move_of, _after_stride = jax.jit(move_of), jax.jit(after_stride)
