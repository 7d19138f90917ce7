"""Blank the readings that nothing in the system produced: stray values and lone spikes."""

import numpy as np

from jaxwm.data.geometry import difference
from jaxwm.data.log import BLOCK_ROWS, Log, counted, stretches, windows_sample
from jaxwm.data.motion import Motion, felt_elsewhere, prompts, quantile, steps_above, stirs
from jaxwm.data.schema import Geometry

_LONGEST = 3  # rows of a glitch, unless the sensor is stuck at one value
# How many times the range of all other values must lie empty between them and a stray one. An
# action is held to more, since a command may be anything.
_STATE_GAP, _ACTION_GAP, _ABSURD_GAP = 3, 20, 300
_FEWEST_ROWS = 30


def without_strays(log: Log) -> Log:
    """NaN in place of values far from all others of their column, such as 9999. Works in place."""
    if len(log.ends) < _FEWEST_ROWS:
        return log
    size, sample = log.states.shape[1], windows_sample(log.ends, 0)
    for offset, values, gap in ((size, log.actions, _ACTION_GAP), (0, log.states, _STATE_GAP)):
        lows, highs = quantile(values[sample], (0.05, 0.95))
        margins = gap * (highs - lows)
        for index in _columns_outside(values, lows - margins, highs + margins):
            bulk = float(lows[index]), float(highs[index])
            rows = _strays(log, values[:, index], offset + index, bulk, gap)
            log = _blanked(log, values[:, index], offset + index, rows, "far from all others")
    return log


def without_spikes(log: Log, geometry: Geometry, motion: Motion) -> Log:
    """NaN where a smooth column leaps, and is straight back on its course. Works in place."""
    limits = np.maximum(15 * motion.large, motion.reach / 2)
    leaps, columns = steps_above(log, np.where(motion.travels, limits, np.inf), geometry)
    spikes, sample = {}, windows_sample(log.ends, 1)
    resets = np.flatnonzero(np.bincount(leaps) > max(1, motion.travels.sum() / 2))
    for column in np.unique(columns):
        own = leaps[columns == column]
        before, after = own[:-1], own[1:] + 1
        inside = (after - before <= _LONGEST + 1) & (before >= 2) & (after < len(log.ends) - 2)
        before, after = before[inside], after[inside]
        pairs = ((before, before + 1), (before, after), (before - 2, before), (after, after + 2))
        leap, *rest = (
            np.abs(difference(log.states[second], log.states[first], geometry)[:, column])
            for first, second in pairs
        )
        lone = leap > 5 * np.fmax.reduce(rest)
        if not lone.any():
            continue
        # A column that has fast moves of its own, or flips for good at times, is merely lively.
        rough = np.concatenate([before[lone], after[lone] - 1, resets])
        others = np.setdiff1d(own, rough), np.setdiff1d(sample, rough)
        lasting, ordinary = (
            np.abs(difference(log.states[rows + 1], log.states[rows], geometry)[:, [column]])
            for rows in others
        )
        lone &= leap > 8 * quantile(ordinary, 0.999)
        if not lone.any() or (lasting > np.median(leap[lone]) / 2).sum() > lone.sum():
            continue
        before, after = before[lone], after[lone]
        caused = (prompts(log, before) != 0).mean() >= 0.5
        if not caused and not felt_elsewhere(log, geometry, before, after, column):
            spikes[column] = np.concatenate(list(map(np.arange, before + 1, after)))
    for column, rows in spikes.items():
        log = _blanked(log, log.states[:, column], column, rows, "off a smooth course")
    return log


def _columns_outside(values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The columns of `values` [N, D] that leave their limits [D] anywhere."""
    least, most = (np.tile(x.astype(values.dtype), (BLOCK_ROWS, 1)) for x in (lows, highs))
    outside = np.zeros(least.shape, bool)
    for start in range(0, len(values), BLOCK_ROWS):
        block = values[start : start + BLOCK_ROWS]
        outside[: len(block)] |= (block < least[: len(block)]) | (block > most[: len(block)])
    return np.flatnonzero(outside.any(axis=0))


def _strays(
    log: Log, values: np.ndarray, column: int, bulk: tuple[float, float], gap: float
) -> np.ndarray:
    """The rows of glitches in one column [N], most of which lies within `bulk`."""
    low, high = bulk
    rows = np.flatnonzero(((values < low) | (values > high)) & np.isfinite(values))
    distances = np.maximum(low - values[rows].astype(float), values[rows] - high)
    order = np.argsort(distances)
    rows, distances = rows[order], distances[order]
    nearer = np.append(0, distances[:-1])
    gaps, extents = distances - nearer, high - low + nearer
    # Each gap parts the values into a nearer and a farther kind. The farthest are judged first.
    found, stop = [np.empty(0, int)], len(rows)
    for start in np.flatnonzero(gaps > gap * extents)[::-1][:20]:
        first, last = stretches(np.sort(rows[start:stop]), log.ends)
        lengths, stop = last - first + 1, start
        if high == low:  # a switch, or a force that is zero between contacts
            brief = (lengths == 1) & (
                len(first) == 1 or gaps[start] > _ABSURD_GAP * extents[start] > 0
            )
            suspect = brief & ~np.isin(values[first], (-1, 0, 1))
        else:
            stuck = np.array(
                [np.ptp(values[a : b + 1]) == 0 for a, b in zip(first, last, strict=True)]
            )
            suspect = (lengths <= _LONGEST) | (stuck & _varies(values, log.ends))
        if suspect.mean() < 0.5:
            break
        first, last = first[suspect], last[suspect]
        if column >= log.states.shape[1] and len(np.unique(values[first])) >= 3:
            break  # pulses of several sizes are commands
        absurd = gaps[start] > _ABSURD_GAP * extents[start] and _drifts(values, log.ends)
        caused = prompts(log, first - 1) != 0 if column < log.states.shape[1] else stirs(log, first)
        felt = caused.mean() >= 0.5 or felt_elsewhere(log, Geometry(), first - 1, last + 1, column)
        if felt and not absurd:
            break
        found += map(np.arange, first, last + 1)
    return np.sort(np.concatenate(found))


def _changes(values: np.ndarray, ends: np.ndarray, lag: int) -> float:
    rows = windows_sample(ends, lag)
    return float(quantile(np.abs(values[rows + lag] - values[rows])[:, None], 0.5)[0])


def _varies(values: np.ndarray, ends: np.ndarray) -> bool:
    return _changes(values, ends, 5) > 0


def _drifts(values: np.ndarray, ends: np.ndarray) -> bool:
    """Whether the column is a moving signal, rather than the noise between two impacts."""
    return _changes(values, ends, 10) > 2 * _changes(values, ends, 1)


def _blanked(log: Log, values: np.ndarray, column: int, rows: np.ndarray, why: str) -> Log:
    if column >= log.states.shape[1]:
        rows = rows[~log.ends[rows]]  # an episode's last action is never used
    if len(rows) == 0:
        return log
    name, example = log.column_names[column], values[rows[0]]
    values[rows] = np.nan
    text = f"Took {counted(len(rows), 'value')} of {name} {why}, such as {example:.6g}, for missing"
    return log.noting(f"{text}; --jumps keep overrules", rows, name)
