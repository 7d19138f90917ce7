"""The training splits of one or more datasets, as rows of the canonical schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxwm.arrays import Array
from jaxwm.backend.memory import shareable
from jaxwm.data.canonical import Environments
from jaxwm.data.conditioning import Conditioning, fit_conditioning
from jaxwm.data.dataset import Dataset, fit_normalizers
from jaxwm.data.log import rows_joined
from jaxwm.data.normalizer import Normalizer
from jaxwm.models.base import WorldModel
from jaxwm.models.history import History
from jaxwm.models.rollout import cut_windows
from jaxwm.training.recipes import Recipe
from jaxwm.training.relabelling import Relabellings, relabel, relabellings

_STATISTICS_ROWS = 200_000


class Rows(NamedTuple):
    """What a loss is given. It stays on the device."""

    # Raw, so that the data is in memory only once; float64 data is centred and then narrowed.
    states: Array  # [N, S]; the columns that a row's environment lacks mean nothing
    actions: Array  # [N, A]
    normalizer: Normalizer  # of a whole row
    first_rows: Array  # [E] where each environment begins
    masks: Array  # [E, S]
    conditioning: Conditioning | None
    relabellings: Relabellings | None
    bounds: Array  # [episodes] the first row of each
    resting: Array  # [C - 1, A] the model's `resting_actions`, which also tell its context
    action_origin: Array  # [A] what was taken off the actions

    def environment_of(self, starts: Array) -> jax.Array:
        return jnp.sum(starts[:, None] >= self.first_rows[1:], axis=1)

    def for_model(self, model: WorldModel) -> "Rows":
        """With windows that begin with the history which `model` wants."""
        resting = np.asarray(model.resting_actions) - self.action_origin
        return self._replace(resting=resting.astype(np.float32))

    def windows(self, starts: Array, horizon: int) -> jax.Array:
        """Present rows [B] -> normalised rows [B, C + horizon, S + A].

        A model of context C is given the first C, of which the last is the present.
        """
        parts = [cut_windows(part, starts, horizon + 1) for part in (self.states, self.actions)]
        if len(self.resting):
            first = self.bounds[jnp.searchsorted(self.bounds, starts, side="right") - 1]
            past = History.at(self.states, self.actions, starts, first, self.resting)
            earlier = past.states[:, :-1], past.actions
            parts = [jnp.concatenate(pair, axis=1) for pair in zip(earlier, parts, strict=True)]
        windows = self.normalizer.normalize(jnp.concatenate(parts, axis=2))
        return relabel(windows, starts, self.environment_of(starts), self.relabellings)


@dataclass(frozen=True, eq=False)
class Corpus:
    """What a learner is given."""

    datasets: tuple[Dataset, ...]
    environments: Environments
    state_normalizer: Normalizer  # over the canonical columns
    action_normalizer: Normalizer
    history: int | None = None  # the most observed rows that a model may need

    @classmethod
    def of(cls, datasets: Sequence[Dataset], history: int | None = None) -> Self:
        names, schemas = zip(*((data.name, data.schema) for data in datasets), strict=True)
        environments = Environments(names, schemas)
        kind = np.result_type(*(data.train.states for data in datasets))
        states = np.full((len(datasets), 2, environments.masks.shape[1]), np.nan, kind)
        for index, data in enumerate(datasets):
            states[index][:, environments.columns(index)] = data.train.state_range
        extremes = np.stack([np.nanmin(states, axis=(0, 1)), np.nanmax(states, axis=(0, 1))])
        actions = np.concatenate([data.train.action_range for data in datasets])
        unit_free = all(data.unit_free for data in datasets)
        normalizers = fit_normalizers(extremes, actions, environments.canonical, unit_free)
        return cls(tuple(datasets), environments, *normalizers, history)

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
        environments, whole = self.environments, Normalizer.beside(*self.normalizers)
        states, actions = self.datasets[0].train.states, self.datasets[0].train.actions
        if len(self.datasets) > 1:
            trains = [data.train for data in self.datasets]
            states = rows_joined([self._widen(e, each.states, 0) for e, each in enumerate(trains)])
            actions = rows_joined([each.actions for each in trains])
        states, state_origin = _narrowed(states, self.state_normalizer)
        actions, action_origin = _narrowed(actions, self.action_normalizer)
        centred = whole._replace(offset=whole.offset - np.append(state_origin, action_origin))
        table = relabellings(environments, whole) if recipe.relabelled else None
        conditioning = None
        if recipe.conditioned:
            sample, steps = self.sample()
            schema = environments.canonical
            conditioning = fit_conditioning(sample, steps, schema, self.state_normalizer)
        first_rows = self.first_rows[:-1]
        pairs = zip(self.datasets, first_rows, strict=True)
        bounds = np.concatenate([data.train.bounds[:-1] + first for data, first in pairs])
        layout = first_rows, environments.masks, conditioning, table, bounds.astype(np.int32)
        return Rows(states, actions, centred, *layout, actions[:0], action_origin)

    def sample(self) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced normalised rows [n, S + A] and their steps [n, S]; NaN where absent."""
        rows, steps = [], []
        for index, data in enumerate(self.datasets):
            starts = data.train.window_starts(1)
            chosen = starts[:: -(-len(starts) // _STATISTICS_ROWS)]
            before, after = (
                self.state_normalizer.normalize(self._widen(index, data.train.states[at], np.nan))
                for at in (chosen, chosen + 1)
            )
            rows.append(
                np.hstack([before, self.action_normalizer.normalize(data.train.actions[chosen])])
            )
            steps.append(after - before)
        return np.concatenate(rows, dtype=np.float32), np.concatenate(steps, dtype=np.float32)

    def _widen(self, environment: int, states: np.ndarray, absent: float) -> np.ndarray:
        """That environment's states [N, S] -> canonical ones."""
        wide = np.full((len(states), self.environments.masks.shape[1]), absent, states.dtype)
        wide[:, self.environments.columns(environment)] = states
        return wide


def _narrowed(rows: np.ndarray, normalizer: Normalizer) -> tuple[np.ndarray, np.ndarray]:
    """Float32 rows [N, D], and the origin [D] that was taken off them while they were wider."""
    if rows.dtype == np.float32:
        return rows, np.zeros_like(normalizer.offset)
    origin = np.asarray(normalizer.offset)
    return np.subtract(rows, origin, out=shareable(rows.shape)), origin
