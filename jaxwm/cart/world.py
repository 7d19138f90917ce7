"""The evaluator: the true cart, in float64. It alone executes forces, and it uses no model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxwm.errors import InputError

INTERVAL = 0.1  # s
INTERVALS = 20
FORCE_LIMIT = 2.0  # N
POSITION_TOLERANCE = 0.2  # m
SPEED_TOLERANCE = 0.3  # m/s
SPEED_WEIGHT = 0.1
FORCE_WEIGHT = 0.01


@dataclass(frozen=True)
class World:
    name: str
    mass: float  # kg
    drag: float  # 1/s

    def step(self, states: np.ndarray, forces: Any) -> np.ndarray:
        """Positions and speeds [N, 2] and forces [N] -> [N, 2], one interval later."""
        x, v = np.asarray(states, np.float64).T
        v = v + INTERVAL * (forces / self.mass - self.drag * v - 0.6 * v * np.abs(v))
        return np.stack([x + INTERVAL * v, v], axis=-1)


class Decision(NamedTuple):
    """What a controller may return in place of bare forces, to have its model calls counted."""

    forces: Any  # [N]
    model_calls: Any = 0  # [N]


Controller = Callable[[np.ndarray], Any]  # observed states [N, 2] -> forces [N], or a Decision


@dataclass(frozen=True)
class Remembering:
    """A controller that is shown the episode so far: states [N, C, 2] and forces [N, C - 1]."""

    decide: Callable[[np.ndarray, np.ndarray], Decision]

    def __call__(self, states: np.ndarray) -> Decision:
        return self.decide(states[:, None], np.zeros((len(states), 0)))


class Traces(NamedTuple):
    """N cases. A case stops at a force that cannot be executed, which is kept as its last."""

    states: np.ndarray  # [N, INTERVALS + 1, 2]; NaN after a stop
    forces: np.ndarray  # [N, INTERVALS]; NaN after a stop
    executed: np.ndarray  # [N] intervals
    model_calls: np.ndarray  # [N]

    @property
    def success(self) -> np.ndarray:
        """[N] inside the box after all the intervals. Cost plays no part."""
        x, v = np.abs(self.states[:, -1]).T
        return (self.executed == INTERVALS) & (x < POSITION_TOLERANCE) & (v < SPEED_TOLERANCE)

    @property
    def cost(self) -> np.ndarray:
        """[N] summed over the intervals. NaN if unfinished, so that stopping never looks cheap."""
        return interval_cost(self.states[:, 1:, 0], self.states[:, 1:, 1], self.forces).sum(axis=1)


def interval_cost(x: Any, v: Any, force: Any) -> Any:
    """The objective, for a force and the state that it led to. It says nothing of safety."""
    return x * x + SPEED_WEIGHT * v * v + FORCE_WEIGHT * (force / FORCE_LIMIT) ** 2


def run_cases(controller: Controller, starts: Any, world: World) -> Traces:
    """Let `controller` drive a cart from each of the starts [N, 2]."""
    now = np.array(starts, np.float64)
    count = len(now)
    states, forces = np.full((count, INTERVALS + 1, 2), np.nan), np.full((count, INTERVALS), np.nan)
    states[:, 0] = now
    executed, calls = np.zeros((2, count), int)
    for interval in range(INTERVALS):
        if isinstance(controller, Remembering):
            answer = controller.decide(states[:, : interval + 1], forces[:, :interval])
        else:  # a copy, so that it cannot move the cart by writing to it
            answer = controller(now.copy())
        decision = answer if isinstance(answer, Decision) else Decision(answer)
        asked, running = as_floats(decision.forces, (count,), "controller"), executed == interval
        forces[:, interval] = np.where(running, asked, np.nan)
        calls += np.where(running, decision.model_calls, 0).astype(int)
        running &= np.abs(asked) <= FORCE_LIMIT  # false for NaN too
        now = np.where(running[:, None], world.step(now, np.where(running, asked, 0)), now)
        states[:, interval + 1] = np.where(running[:, None], now, np.nan)
        executed += running
    return Traces(states, forces, executed, calls)


def replay(start: Sequence[float], forces: Sequence[float | None], world: World) -> Traces:
    """Execute recorded forces. A record that ends early gives an unfinished trace."""
    remaining = iter(forces)
    return run_cases(lambda _: np.array([next(remaining, None)], float), [start], world)


def as_floats(values: Any, shape: tuple[int, ...], source: str) -> np.ndarray:
    """A NumPy, JAX or PyTorch result as float64. A column counts as a vector."""
    # `tolist` also works on a tensor that is on a GPU or part of a graph.
    array = np.asarray(values.tolist() if hasattr(values, "detach") else values, np.float64)
    if array.shape not in (shape, (*shape, 1)):
        raise InputError(f"the {source} must return shape {list(shape)}, not {list(array.shape)}")
    return array.reshape(shape)
