"""Hide a task's layout, to check that a planner owes nothing to it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories

NOISE = 0.01  # of each observed column's standard deviation


class Scramble(NamedTuple):
    """Columns in another order, with another origin, unit and sign."""

    order: np.ndarray
    scale: np.ndarray
    shift: np.ndarray

    @classmethod
    def draw(cls, deviation: np.ndarray, generator: np.random.Generator) -> "Scramble":
        size = len(deviation)
        scale = generator.choice([-1, 1], size) * 10 ** generator.uniform(-2, 2, size)
        return cls(generator.permutation(size), scale, generator.uniform(-5, 5, size) * deviation)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return ((rows + self.shift) * self.scale)[..., self.order].astype(np.float32)

    def undone(self, rows: np.ndarray) -> np.ndarray:
        return (rows[..., np.argsort(self.order)] / self.scale - self.shift).astype(np.float32)


@dataclass(frozen=True)
class Disguise:
    """Scrambles observations and actions, and adds sensor noise to the observations."""

    states: Scramble
    actions: Scramble
    noise: np.ndarray  # [S] standard deviations, in the true units

    @classmethod
    def draw(cls, data: Trajectories, seed: int) -> "Disguise":
        generator = np.random.default_rng(seed)
        states, actions = (rows.std(axis=0, dtype=float) for rows in (data.states, data.actions))
        return cls(
            Scramble.draw(states, generator), Scramble.draw(actions, generator), NOISE * states
        )

    def sensor(self, seed: int) -> Callable[[np.ndarray], np.ndarray]:
        """True observations [..., S] -> disguised ones, with fresh noise at each call."""
        generator = np.random.default_rng(seed)
        return lambda rows: self.states(
            rows + self.noise * generator.standard_normal(rows.shape, np.float32)
        )

    def dataset(self, dataset: Dataset) -> Dataset:
        sense = self.sensor(0)
        train, val = (
            replace(part, states=sense(part.states), actions=self.actions(part.actions))
            for part in (dataset.train, dataset.val)
        )
        return Dataset(
            f"{dataset.name}, disguised", dataset.source, Schema.plain(*train.sizes), train, val
        )
