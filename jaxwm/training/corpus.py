"""The training splits of one or more datasets, as one normalised array of canonical rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxwm.data.conditioning import Conditioning, fit_conditioning
from jaxwm.data.dataset import Dataset
from jaxwm.data.environments import Environments
from jaxwm.data.normalizer import Normalizer
from jaxwm.devices import shareable
from jaxwm.rollout import cut_windows
from jaxwm.training.recipes import Recipe
from jaxwm.training.relabelling import Relabellings, relabel, relabellings

_STATISTICS_ROWS = 200_000


class Rows(NamedTuple):
    """What a loss is given. It stays on the device."""

    rows: Any  # [N, S + A] normalised; 0 in the columns that a row's environment lacks
    normalizer: Normalizer  # of a whole row
    first_rows: Any  # [E] where each environment begins
    masks: Any  # [E, S]
    conditioning: Conditioning | None
    relabellings: Relabellings | None

    def environment_of(self, starts: jax.Array) -> jax.Array:
        return (starts[:, None] >= self.first_rows[1:]).sum(axis=1)

    def windows(self, starts: jax.Array, horizon: int) -> jax.Array:
        """First rows [B] -> [B, horizon + 1, S + A]."""
        windows = cut_windows(self.rows, starts, horizon + 1)
        return relabel(windows, starts, self.environment_of(starts), self.relabellings)


@dataclass(frozen=True, eq=False)
class Corpus:
    datasets: tuple[Dataset, ...]
    environments: Environments
    state_normalizer: Normalizer  # over the canonical columns
    action_normalizer: Normalizer

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> Self:
        names, schemas = zip(*((data.name, data.schema) for data in datasets), strict=True)
        environments = Environments(names, schemas)
        states = np.full((len(datasets), 2, environments.masks.shape[1]), np.nan, np.float32)
        actions = []
        for index, data in enumerate(datasets):
            states[index][:, environments.columns(index)] = data.train.state_range
            actions.append(data.train.action_range)
        extremes = np.nanmin(states, axis=(0, 1)), np.nanmax(states, axis=(0, 1))
        normalizers = Normalizer.fit(np.stack(extremes)), Normalizer.fit(np.concatenate(actions))
        return cls(tuple(datasets), environments, *normalizers)

    @property
    def normalizers(self) -> tuple[Normalizer, Normalizer]:
        return self.state_normalizer, self.action_normalizer

    @property
    def transitions(self) -> int:
        return sum(data.train.transitions for data in self.datasets)

    @property
    def first_rows(self) -> np.ndarray:
        """[E + 1]; environment e is rows first_rows[e] to first_rows[e + 1] - 1."""
        return np.cumsum([0, *(len(data.train.states) for data in self.datasets)], dtype=np.int32)

    def rows(self, recipe: Recipe) -> Rows:
        environments, bounds = self.environments, self.first_rows
        size, whole = environments.masks.shape[1], Normalizer.beside(*self.normalizers)
        rows = shareable((int(bounds[-1]), len(whole.scale)))
        rows[:] = whole.offset
        for index, data in enumerate(self.datasets):
            part = rows[bounds[index] : bounds[index + 1]]
            _place(part, environments.columns(index), data.train.states)
            part[:, size:] = data.train.actions
        rows -= whole.offset  # in place, since the data may fill much of the memory
        rows /= whole.scale
        table = relabellings(environments, whole) if recipe.relabelled else None
        conditioning = None
        if recipe.conditioned:
            sample, steps = self.sample(rows)
            schema = environments.canonical
            conditioning = fit_conditioning(sample, steps, schema, self.state_normalizer)
        return Rows(rows, whole, bounds[:-1], environments.masks, conditioning, table)

    def sample(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced `rows` [n, S + A] and their steps [n, S], with NaN in absent columns."""
        samples, steps, size = [], [], self.environments.masks.shape[1]
        parts = zip(self.datasets, self.first_rows[:-1], self.environments.masks, strict=True)
        for data, first, mask in parts:
            starts = data.train.window_starts(1)
            chosen = first + starts[:: -(-len(starts) // _STATISTICS_ROWS)]
            samples.append(rows[chosen])
            samples[-1][:, :size][:, ~mask] = np.nan
            steps.append(rows[chosen + 1, :size] - samples[-1][:, :size])
        return np.concatenate(samples), np.concatenate(steps)


def _place(target: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """`target[:, columns] = values`, by runs of neighbouring columns, which is far quicker."""
    for run in np.split(np.arange(len(columns)), np.flatnonzero(np.diff(columns) != 1) + 1):
        target[:, columns[run[0]] : columns[run[-1]] + 1] = values[:, run[0] : run[-1] + 1]
