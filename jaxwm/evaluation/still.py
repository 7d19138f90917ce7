"""Find the columns that hold a constant and a sensor's noise, and so nothing to predict.

Scaled to its own range, such a column would outweigh all the others. And since the mean of noise
is a better guess than its last value, any model would seem to beat "nothing changes" there.
"""

import numpy as np

from jaxwm.data.geometry import difference
from jaxwm.data.schema import Geometry
from jaxwm.data.trajectories import Trajectories

_ROWS, _FEWEST_ROWS = 4096, 40
_LAGS = 16
_CHANCE = 5.0  # standard errors of a correlation; noise reaches it once in a million
_WEAK = 0.2  # a correlation that explains 4% of the variance


def still_columns(geometry: Geometry, *parts: Trajectories) -> tuple[int, ...]:
    """The columns to leave out of a score: those still in all of `parts`, unless none moves."""
    still = np.ones(parts[0].sizes[0], bool)
    for data in parts:
        still = still & is_still(data, geometry) if still.any() else still
    return () if still.all() else tuple(np.flatnonzero(still).tolist())


def is_still(data: Trajectories, geometry: Geometry) -> np.ndarray:
    """[S] bool: whether a column never moves, or follows nothing that went before.

    A quaternion is still as a whole or not at all.
    """
    still = _follows_nothing(data, geometry)
    for columns in map(list, geometry.quaternions):
        still[columns] = still[columns].all()
    return still


def _follows_nothing(data: Trajectories, geometry: Geometry) -> np.ndarray:
    constant = data.state_range[0] == data.state_range[1]
    lags = max(1, min(_LAGS, data.fit_horizon(4 * _LAGS) // 4))
    rows = data.window_starts(lags) + lags
    if (measured := data.measured) is not None:
        rows = rows[measured[rows] & measured[rows - 1]]
    if len(rows) < _FEWEST_ROWS:
        return np.asarray(constant)
    if len(rows) > _ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _ROWS, replace=False))
    bound = max(_WEAK, _CHANCE / np.sqrt(len(rows)))

    def states(lag: int) -> np.ndarray:
        return difference(data.states[rows - lag].astype(float), data.states[rows[:1]], geometry)

    now = states(0)
    still = np.abs((_standard(now) * _standard(states(1))).mean(axis=0)) < bound
    for lag in range(1, lags + 1):
        if not len(open_ := np.flatnonzero(still & ~constant)):
            break
        # Noise-like actions give noise-like states, which can still be predicted from them.
        past = _with_sizes(np.hstack([states(lag), data.actions[rows - lag]]))
        links = np.abs(past.T @ _with_sizes(now[:, open_])) / len(rows)
        still[open_] = links.reshape(-1, len(open_)).max(axis=0) < bound
    return np.asarray(still | constant)


def _with_sizes(values: np.ndarray) -> np.ndarray:
    """[N, D] -> [N, 2D]: the columns and then their sizes, which show what a sign would hide."""
    values = _standard(values)
    return np.hstack([values, _standard(np.abs(values))])


def _standard(values: np.ndarray) -> np.ndarray:
    """[N, D] with mean 0 and variance 1, or all zero. No one value counts for much."""
    values = np.clip(values, *np.quantile(values, [0.002, 0.998], axis=0))
    values = values - values[0]  # so that a constant is exactly zero
    spread = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(spread > 0, spread, 1))
