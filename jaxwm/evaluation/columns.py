"""Each column's error in its own unit, how long it stays small, and whether it beats a baseline."""

from collections.abc import Mapping

import numpy as np

from jaxwm.arrays import Json
from jaxwm.evaluation.metrics import interval, resampled_means
from jaxwm.evaluation.physical import squared_misses
from jaxwm.evaluation.quantities import quantities_of
from jaxwm.evaluation.scoring import Misses, Windows
from jaxwm.evaluation.still import is_still

BASELINE, LINEAR = "nothing changes", "linear model"
USEFUL_SHARE = 1 / 3  # of a column's movement; such an error leaves a ninth of its variance
MARGIN = 1.05  # errors nearer to each other than this are level
_NEGLIGIBLE = 1e-4  # of a column's movement; errors below it are level, whatever their ratio
_ROUNDING = 1e-5  # of a value, over a rollout in float32
_STILL_MARGIN = 1.25
_ROWS = 200_000  # that a variance is taken over


def column_figures(
    misses: Mapping[str, Misses], windows: Windows, groups: np.ndarray
) -> list[Json]:
    """The `columns` of a report, from the errors of all models and baselines on `windows`.

    `groups` [W] says which windows are resampled together.
    """
    still = is_still(windows.data, windows.schema.geometry)
    unchanged, variance = misses[BASELINE].by_step, _variance(windows)
    movement = np.sqrt(np.fmin(np.nanmax(unchanged, axis=0), variance))
    # Smoothing a noisy reading beats holding it, and so does guessing the mean, yet neither has
    # learned anything. Noise shows as the error of holding a value for no time at all.
    at_once = 2 * unchanged[0] - unchanged[1] if len(unchanged) > 1 else 0 * variance
    noise = np.clip(np.nan_to_num(at_once), 0, np.nanmin(unchanged, axis=0)) / 2
    trivial = np.sqrt(np.nanmean(np.minimum(unchanged - noise, variance), axis=0))
    sizes = np.abs(windows.data.state_range).max(axis=0)
    sizes[[column for four in windows.schema.geometry.quaternions for column in four]] = 180
    floors = np.where(movement > 0, _NEGLIGIBLE * movement, _ROUNDING * np.where(sizes, sizes, 1))

    rms = {name: np.sqrt(each.by_window.mean(axis=0)) for name, each in misses.items()}
    draws = {
        name: np.sqrt(resampled_means(each.by_window, groups)) for name, each in misses.items()
    }

    def against(name: str, other: str, at: int) -> Json:
        with np.errstate(all="ignore"):
            ratio = float(rms[other][at] / rms[name][at])
            ends = interval(draws[other][:, at] / draws[name][:, at])
        ours, theirs = (max(rms[each][at], floors[at]) for each in (name, other))
        if ours > (_STILL_MARGIN if still[at] else MARGIN) * theirs or ours == np.inf:
            outcome = "level" if theirs == np.inf else "worse"
        elif still[at] or MARGIN * ours > min(theirs, trivial[at] if other == BASELINE else np.inf):
            outcome = "level"
        else:
            outcome = "unclear" if ends[0] <= 1 else "better"
        return {"ratio": ratio, "interval": ends, "outcome": outcome}

    def errors(name: str, at: int) -> Json:
        by_step = np.sqrt(misses[name].by_step[:, at])
        too_large = np.append(by_step > USEFUL_SHARE * movement[at], True)
        figures: Json = {
            "rms": float(rms[name][at]),
            "interval": interval(draws[name][:, at]),
            "by_step": by_step.tolist(),
            "useful_steps": None if still[at] else int(too_large.argmax()),
        }
        if name not in (BASELINE, LINEAR):
            others = (other for other in (BASELINE, LINEAR) if other in misses)
            figures["against"] = {other: against(name, other, at) for other in others}
        return figures

    return [
        quantity._asdict()
        | {
            "columns": list(quantity.columns),
            "still": bool(still[at]),
            "movement": float(movement[at]),
            "errors": {name: errors(name, at) for name in misses},
        }
        for quantity in quantities_of(windows.schema)
        for at in quantity.columns[:1]
    ]


def _variance(windows: Windows) -> np.ndarray:
    """[S] the mean squared error of guessing the average: each episode's, if they are long."""
    data, geometry = windows.data, windows.schema.geometry
    rows = np.arange(len(data.states))
    if len(rows) > _ROWS:
        rows = np.sort(np.random.default_rng(0).integers(len(rows), size=_ROWS))
    long = data.fit_horizon(3 * windows.horizon) == 3 * windows.horizon
    _, firsts, groups, counts = np.unique(
        data.episode_of(rows) * long, return_index=True, return_inverse=True, return_counts=True
    )
    states = data.states[rows].astype(float)

    def means_of(values: np.ndarray) -> np.ndarray:
        return np.asarray((np.add.reduceat(values, firsts).T / counts).T)

    means = means_of(states)
    for angle in geometry.angles:
        turn = 2 * np.pi / angle.period
        means[:, angle.column] = (
            np.angle(means_of(np.exp(1j * turn * states[:, angle.column]))) / turn
        )
    for four in map(list, geometry.quaternions):  # the leading eigenvector ignores their signs
        products = states[:, four, None] * states[:, None, four]
        means[:, four] = np.linalg.eigh(means_of(products))[1][..., -1]
    return np.asarray(np.mean(squared_misses(means[groups], states, geometry), axis=0))
