"""Measured and predicted paths, for a report's plots."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxwm.arrays import Json
from jaxwm.data.geometry import unwrapped
from jaxwm.evaluation.physical import squared_misses
from jaxwm.evaluation.quantities import quantities_of
from jaxwm.evaluation.scoring import Misses, Windows
from jaxwm.models.base import WorldModel
from jaxwm.models.rollout import window_noise

_LONG_RUN = 1000  # steps at most, unless the horizon is longer


def examples(model: WorldModel, windows: Windows, errors: np.ndarray, seed: int) -> list[Json]:
    """True and predicted paths of the median window and of the worst one, by their errors [W]."""
    chosen = _median_and_worst(errors)
    starts = windows.starts[chosen]
    truth, predicted = _rolled(model, windows, starts, seed)
    return [
        {"kind": kind, **_place(windows, starts[index]), "nmse": float(errors[chosen[index]])}
        | {"true": truth[index].tolist(), "predicted": predicted[index].tolist()}
        for index, kind in enumerate(("typical", "worst"))
    ]


def column_paths(
    models: Mapping[str, WorldModel],
    windows: Windows,
    misses: Misses,
    labels: Sequence[str],
    seed: int,
) -> list[list[Json]]:
    """For each quantity: its median and its worst window by `misses`, and one long free run.

    A path is [1 + T, its columns], from the last observed row on and with no wrap or sign flip.
    A row that was not measured is NaN. `labels` are the episodes' files, if known.
    """
    data, quantities = windows.data, quantities_of(windows.schema)
    firsts = [quantity.columns[0] for quantity in quantities]
    starts = windows.starts[_median_and_worst(misses.by_window[:, firsts])].T.ravel()
    room = data.bounds[data.episode_of(windows.starts) + 1] - 1 - windows.starts
    longest = replace(windows, horizon=min(int(room.max()), max(_LONG_RUN, windows.horizon)))

    short, long = _paths(models, windows, starts, labels, seed), []
    if longest.horizon >= 1.25 * windows.horizon:
        long = _paths(models, longest, windows.starts[[room.argmax()]], labels, seed)
    kinds, found = ("typical", "worst", "long"), []
    for index, quantity in enumerate(quantities):
        own = zip(kinds, short[2 * index : 2 * index + 2] + long, strict=False)
        found.append([{"kind": kind} | path.of(list(quantity.columns)) for kind, path in own])
    return found


class _Path(NamedTuple):
    place: Json
    measured: np.ndarray  # [1 + T, S]
    predicted: dict[str, np.ndarray]  # by model, likewise
    rms: dict[str, np.ndarray]  # by model, [S]
    spread: np.ndarray  # [S] the standard deviation of what was measured

    def of(self, columns: list[int]) -> Json:
        return self.place | {
            "measured": self.measured[:, columns].tolist(),
            "predicted": {name: each[:, columns].tolist() for name, each in self.predicted.items()},
            "rms": {name: float(each[columns[0]]) for name, each in self.rms.items()},
            "spread": float(self.spread[columns[0]]),
        }


def _paths(
    models: Mapping[str, WorldModel],
    windows: Windows,
    starts: np.ndarray,
    labels: Sequence[str],
    seed: int,
) -> list[_Path]:
    geometry, scored = windows.schema.geometry, windows.scored(starts)[..., None]
    rolled = {name: _rolled(model, windows, starts, seed) for name, model in models.items()}
    truth = next(iter(rolled.values()))[0].astype(float)

    def continued(rows: np.ndarray) -> np.ndarray:
        return unwrapped(np.hstack([windows.data.states[starts, None], rows]), geometry)

    def root_mean(rows: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(np.mean(squared_misses(rows, truth, geometry), 1, where=scored)))

    with np.errstate(all="ignore"):
        predicted = {name: continued(rows.astype(float)) for name, (_, rows) in rolled.items()}
        errors = {name: root_mean(rows) for name, (_, rows) in rolled.items()}
    spread = root_mean(np.random.default_rng(0).permutation(truth, axis=1)) / np.sqrt(2)
    measured = continued(truth)
    measured[:, 1:] = np.where(scored, measured[:, 1:], np.nan)
    return [
        _Path(
            _place(windows, start, labels),
            measured[at],
            {name: each[at] for name, each in predicted.items()},
            {name: each[at] for name, each in errors.items()},
            spread[at],
        )
        for at, start in enumerate(starts)
    ]


def _median_and_worst(errors: np.ndarray) -> np.ndarray:
    """[W, ...] -> [2, ...] their indices."""
    return np.argsort(errors, axis=0, kind="stable")[[len(errors) // 2, -1]]


def _rolled(
    model: WorldModel, windows: Windows, starts: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The true and the predicted states [B, T, S], with the noise that they were scored with."""
    states, actions, truth = windows.cut(model, starts)
    noise = window_noise(seed, starts, windows.horizon, model.noise_shape)
    return truth, np.asarray(model.rollout(states, actions, noise))


def _place(windows: Windows, start: int, labels: Sequence[str] = ()) -> Json:
    episode = int(windows.data.episode_of(np.asarray(start)))
    place = {"episode": episode, "first_row": int(start - windows.data.bounds[episode])}
    return place | ({"label": labels[episode]} if labels else {})
