"""How each column usually moves: the yardstick for jumps, free of its unit and origin."""

from dataclasses import dataclass

import numpy as np

from jaxwm.data.geometry import difference
from jaxwm.data.log import BLOCK_ROWS, Log, windows_sample
from jaxwm.data.schema import Geometry

_LAG = 20
_DELAY = 8  # rows that a state may take to answer an action
_FEW_VALUES = 8


@dataclass(frozen=True)
class Motion:
    """Sizes of change, each [S], from a sample of the rows."""

    usual: np.ndarray  # the median step
    large: np.ndarray  # nine steps in ten are smaller
    extreme: np.ndarray  # 99 in 100 of the steps that are not zero are smaller
    reach: np.ndarray  # nine changes in ten over 20 steps are smaller
    lively: np.ndarray  # bool: it moves most of the time, unlike a switch or a body at rest
    travels: np.ndarray  # bool: lively, and its steps add up, unlike noise

    @classmethod
    def of(cls, log: Log, geometry: Geometry) -> "Motion":
        states, lengths = log.states, np.diff(log.bounds)
        lag = int(np.clip(np.quantile(lengths, 0.9) // 2, 1, _LAG))
        steps, spans = (
            np.abs(difference(states[rows + n], states[rows], geometry))
            for n in (1, lag)
            for rows in [windows_sample(log.ends, n)]
        )
        usual, large = quantile(steps, (0.5, 0.9))
        extreme = quantile(np.where(steps > 0, steps, np.nan), 0.99)
        span, reach = quantile(spans, (0.5, 0.9))
        lively = (span > 0.003 * reach) & (span > 1e-3 * extreme) & ~few_valued(states)
        return cls(usual, large, extreme, reach, lively, lively & (span > 2 * usual))


def quantile(values: np.ndarray, share: float | tuple[float, ...]) -> np.ndarray:
    """[N, D] -> [D] or [shares, D], over the finite values of each column; 0 without any."""
    if len(values) == 0:
        values = np.zeros((1, values.shape[1]))
    finite = np.isfinite(values)
    ordered, counts = np.sort(np.where(finite, values, np.inf).T), finite.sum(axis=0)
    ranks = np.rint(np.multiply.outer(share, np.maximum(counts - 1, 0))).astype(int)
    return np.where(counts > 0, ordered[np.arange(len(ordered)), ranks], 0.0)


def few_valued(values: np.ndarray) -> np.ndarray:
    """[N, D] -> [D] whether a column is a constant, a switch or a choice among a few."""
    ordered = np.sort(values[:: len(values) // 5000 + 1].T)
    distinct = (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1) + 1
    return distinct <= min(_FEW_VALUES, max(1, ordered.shape[1] // 4))


def steps_above(log: Log, limits: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
    """The rows [n] and columns [n] whose step to the next row of the episode exceeds `limits`."""
    states, size = log.states, len(limits)
    found = [np.empty(0, int)]
    if np.isfinite(limits).any():
        tiled = np.tile(limits.astype(states.dtype), (BLOCK_ROWS, 1))  # quicker than broadcasting
        for start in range(0, len(states) - 1, BLOCK_ROWS):
            block = states[start : start + BLOCK_ROWS + 1]
            steps = np.abs(block[1:] - block[:-1])
            found.append(start * size + np.flatnonzero(steps > tiled[: len(steps)]))
    rows, columns = np.divmod(np.concatenate(found), size)
    kept = ~log.ends[rows]
    if geometry != Geometry():  # the short way round is never the longer
        steps = difference(states[rows + 1], states[rows], geometry)
        kept &= np.abs(steps[np.arange(len(rows)), columns]) > limits[columns]
    return rows[kept], columns[kept]


def felt_elsewhere(
    log: Log, geometry: Geometry, before: np.ndarray, after: np.ndarray, column: int
) -> bool:
    """Whether another column changes course between the rows `before` [n] and `after` [n].

    A real event shows in more than one column: an impact bends a position, and a switch follows
    its command. `column` counts the states and then the actions.
    """
    before, after = before[:500], after[:500]
    span = int(np.median(after - before))
    # The more events agree, the less each has to stand out.
    share, margin = (
        (0.9, 1.0) if len(before) >= 8 else (0.99, 1.2) if len(before) >= 3 else (0.999, 1.5)
    )
    for width in (1, 8):
        usual = windows_sample(log.ends, 2 * width + span, 5000) + width
        if len(usual) < 20:
            continue
        clear = np.searchsorted(before, usual + span + width) == np.searchsorted(
            after, usual - width
        )
        usual = usual[clear] if clear.mean() > 0.5 else usual
        limits = margin * quantile(_bends(log, geometry, usual, usual + span, width), share)
        seen = quantile(_bends(log, geometry, before, after, width), 0.5)
        if np.delete((seen > limits).reshape(2, -1), column, axis=1).any():
            return True
    return False


def prompts(log: Log, rows: np.ndarray) -> np.ndarray:
    """[n] for the step from each of `rows`: the sign of a kick that shortly precedes it, or 0.

    A kick is a change of an action so large that there are few others than before these rows.
    """
    recent = np.clip(rows[:, None] + np.arange(-_DELAY, 1), 0, None)
    sample, signs = windows_sample(log.ends, 1), np.zeros(len(rows))
    for action in log.actions.T:
        changes = np.nan_to_num(np.diff(action[recent], axis=1))
        # Of a pulse's two edges, the first counts.
        kicks = changes[
            np.arange(len(rows)),
            np.argmax(np.abs(changes) > 0.7 * np.abs(changes).max(axis=1, keepdims=True), axis=1),
        ]
        others = np.sort(np.nan_to_num(np.abs(action[sample + 1] - action[sample])))
        as_large = 1 - np.searchsorted(others, 0.8 * np.abs(kicks)) / max(len(others), 1)
        rare = as_large < min(0.05, (4 * len(rows) + 6) / len(log.ends))
        signs = np.where(rare & (signs == 0), np.sign(kicks), signs)
    return signs


def stirs(log: Log, rows: np.ndarray) -> np.ndarray:
    """[n] whether some state moves far faster just after each of `rows` than just before it."""
    around = np.clip(rows[:, None] + np.arange(-_DELAY, _DELAY + 1), 0, len(log.ends) - 1)
    steps, sample = np.abs(np.diff(log.states[around], axis=1)), windows_sample(log.ends, 1)
    before, after = (np.fmax.reduce(half, axis=1) for half in np.split(steps, 2, axis=1))
    fast = quantile(np.abs(log.states[sample + 1] - log.states[sample]), 0.95)
    return np.asarray(((after > 3 * before) & (after > fast)).any(axis=1))


def _bends(
    log: Log, geometry: Geometry, before: np.ndarray, after: np.ndarray, width: int
) -> np.ndarray:
    """[n, 2 (S + A)] how far each column's slope, and its level, differ on the two sides."""

    def change(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        states = difference(log.states[second], log.states[first], geometry)
        return np.hstack([states, log.actions[second] - log.actions[first]])

    bounds = log.bounds
    episode = np.searchsorted(bounds, (before + after + 1) // 2, "right") - 1
    rows = np.array([before - width, before, after, after + width])
    inside = (rows[0] >= bounds[episode]) & (rows[3] < bounds[episode + 1])
    rows = rows[:, inside]
    entering, leaving = change(rows[0], rows[1]), change(rows[2], rows[3])
    carried = (entering + leaving) / 2 * ((rows[2] - rows[1]) / width)[:, None]
    return np.abs(np.hstack([leaving - entering, change(rows[1], rows[2]) - carried]))


def least_squares(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights [F, D] and a shift [D] that best give `targets` [n, D] from `inputs` [n, F]."""
    mean, target_mean = inputs.mean(axis=0, dtype=float), targets.mean(axis=0, dtype=float)
    centred = inputs - mean
    gram = centred.T @ centred
    scale = np.sqrt(np.diag(gram))
    scale = np.where(scale > 0, scale, np.inf)[:, None]
    ridged = gram / scale / scale.T + 1e-8 * np.eye(len(gram))
    weights = np.linalg.solve(ridged, centred.T @ (targets - target_mean) / scale) / scale
    return weights, target_mean - mean @ weights
