"""Bridge short gaps, end the episode at long ones, and resample runs to one rate."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from jaxwm.data.clock import Pace
from jaxwm.data.geometry import difference, wrapped
from jaxwm.data.log import Log, counted, incomplete, stretches, windows_sample
from jaxwm.data.motion import few_valued, least_squares
from jaxwm.data.schema import Geometry
from jaxwm.data.trajectories import column_range
from jaxwm.errors import InputError

LONGEST_GAP = 5  # rows
_CONTEXT = 3  # rows on each side, from which a gap is estimated
_MOST_FEATURES = 400


def open_ends(log: Log) -> np.ndarray:
    """The rows that have no state at all, from some row of an episode to its last."""
    rows = incomplete(log.states)
    rows = rows[np.isnan(log.states[rows]).all(axis=1)]
    first, last = stretches(rows, log.ends)
    return rows[np.repeat(log.ends[last] & ~log.ends[first - 1], last - first + 1)]


def with_states_held(log: Log, rows: np.ndarray) -> Log:
    """Each stretch of `rows` repeats the state before it, and is marked. Works in place."""
    first, last = stretches(rows, log.ends)
    log.states[rows] = log.states[np.repeat(first - 1, last - first + 1)]
    measured = np.ones(len(log.ends), bool)
    measured[rows] = False
    return replace(log, measured=measured)


def noting_missing(log: Log, open_ended: bool) -> Log:
    """With a note of the values that are not finite, all of which become NaN. Works in place."""
    size, cells = log.states.shape[1], []
    for offset, values in ((0, log.states), (size, log.actions)):
        rows = incomplete(values)
        at, columns = np.nonzero(~np.isfinite(values[rows]))
        values[rows[at], columns] = np.nan
        used = ~log.ends[rows[at]]
        if values is log.states:
            used = ~np.isin(rows[at], open_ends(log) if open_ended else [])
        cells.append(np.stack([rows[at][used], offset + columns[used]]))
    rows, columns = np.concatenate(cells, axis=1)
    if len(rows) == 0:
        return log
    counts, names = np.bincount(columns), log.column_names
    worst = int(np.argmax(counts))
    if counts[worst] > 0.9 * np.count_nonzero(~log.ends):
        raise InputError(
            f"{log.where}: {names[worst]!r} has no finite number in {counts[worst]:,} of "
            f"{len(log.ends):,} rows; fill its cells, or leave it out"
        )
    others = f" and {counted(len(set(columns)) - 1, 'other column')}" * bool(
        counts[worst] < len(rows)
    )
    text = f"Found {counted(len(rows), 'empty or non-finite value')} in {names[worst]}{others}"
    return log.noting(text, rows[columns == worst], names[worst])


def with_lost_rows(log: Log, ticks: np.ndarray) -> Log:
    """With rows of NaN in each short gap in time, and an end at each long one. Changes `ticks`."""
    assert log.times is not None
    pauses = np.flatnonzero((ticks > LONGEST_GAP + 1) & ~log.ends)
    if len(pauses):
        text = f"Ended the episode at {counted(len(pauses), 'gap')} of over {LONGEST_GAP} rows"
        log = log.cut_after(pauses).noting(text, pauses + 1)
    ticks[log.ends] = 1
    before = np.flatnonzero(ticks > 1)
    if len(before) == 0:
        return log
    lost = int(ticks.sum()) - len(ticks)
    log = log.noting(
        f"Filled in {counted(lost, 'row')} that the time stamps show as lost", before + 1
    )
    source = np.repeat(np.arange(len(ticks), dtype=np.int32), ticks)
    added = np.flatnonzero(source[1:] == source[:-1]) + 1
    assert log.times is not None
    wide = log.take(source)
    wide.states[added], wide.actions[added] = np.nan, np.nan
    origin = source[added]
    shares = (added - np.searchsorted(source, origin)) / ticks[origin]
    assert wide.times is not None
    wide.times[added] += shares * (log.times[origin + 1] - log.times[origin])
    return wide


def filled(log: Log, geometry: Geometry) -> Log:
    """Without NaN: short stretches are estimated and marked, and the rows of others dropped."""
    last = log.bounds[1:] - 1
    log.actions[last] = np.where(
        np.isnan(log.actions[last]), log.actions[last - 1], log.actions[last]
    )
    unusable = np.setdiff1d(incomplete(log.actions), last)
    rows = np.union1d(incomplete(log.states), unusable)
    if len(rows) == 0:
        return log
    for four in geometry.quaternions:
        broken = rows[np.isnan(log.states[rows[:, None], four]).any(axis=1)]
        log.states[broken[:, None], four] = np.nan
    missing = np.isnan(np.hstack([log.states[rows], log.actions[rows]]))
    stepwise = np.append(few_valued(log.states), few_valued(log.actions))
    size = log.states.shape[1]
    _interpolate(log, log.states, rows, missing[:, :size], stepwise[:size], geometry)
    _interpolate(log, log.actions, rows, missing[:, size:], stepwise[size:], Geometry())
    measured = np.ones(len(log.ends), bool) if log.measured is None else log.measured.copy()
    measured[rows] = False
    log = replace(log, measured=measured)
    _refine(log, rows, missing & ~stepwise, geometry)

    lacking = np.isnan(np.hstack([log.states[rows], log.actions[rows]]))
    lacking[log.ends[rows], size:] = False
    dropped = rows[lacking.any(axis=1)]
    if len(dropped) == 0:
        return log
    name = log.column_names[np.argmax(lacking.sum(axis=0))]
    if len(dropped) > len(measured) / 2:
        raise InputError(
            f"{log.place(dropped[0], name)}: the column is empty for over {LONGEST_GAP} rows at "
            f"a time, which would cost {len(dropped):,} of {len(measured):,} rows; "
            "fill its cells, or leave it out"
        )
    text = (
        f"Left out {counted(len(dropped), 'row')} in gaps that are too long or at an episode's edge"
    )
    log = log.noting(text, stretches(dropped, log.ends)[0], name).cut_after(dropped - 1)
    return log.take(np.delete(np.arange(len(measured)), dropped))


def resampled(log: Log, geometry: Geometry, pace: Pace) -> Log:
    """The runs that `pace` names, at its step. An action becomes its mean over the new step."""
    assert log.times is not None
    times, sources, grids = log.times, [], []
    for first, stop in pairwise(log.bounds):
        own = times[first:stop]
        grid = own
        if pace.resampled[log.run_of[first]]:
            if own[-1] - own[0] > (LONGEST_GAP + 1) * pace.step * len(own):
                raise InputError(
                    f"{log.place(first)}: the time stamps are too uneven to tell a time step; "
                    "give --time-step, or --time none to take each row for one step"
                )
            grid = own[0] + pace.step * np.arange(int((own[-1] - own[0]) / pace.step + 1e-3) + 1)
        sources.append(
            first + np.searchsorted(own, grid + 1e-3 * pace.step * (grid is not own), "right") - 1
        )
        grids.append(grid)
    source, grid = np.concatenate(sources), np.concatenate(grids)
    following = np.where(log.ends[source], source, source + 1)
    spans = times[following] - times[source]
    shares = np.clip((grid - times[source]) / np.where(spans > 0, spans, np.inf), 0, 1)
    new = replace(log.take(source), times=grid)
    moved = np.flatnonzero(shares > 1e-3)
    new.states[moved] = _between(
        new.states[moved],
        log.states[following[moved]],
        shares[moved],
        few_valued(log.states),
        geometry,
    )

    rows = np.flatnonzero(pace.resampled[new.run_of] & ~new.ends)
    durations = np.where(log.ends, 0, np.diff(times, append=0))
    for column in np.flatnonzero(~few_valued(log.actions)):
        level = float(new.actions[rows[:1], column].sum())  # so that the long sum stays small
        values = np.nan_to_num(log.actions[:, column] - level)
        areas = values * durations
        so_far = (np.cumsum(areas) - areas)[source] + values[source] * (grid - times[source])
        new.actions[rows, column] = level + (so_far[rows + 1] - so_far[rows]) / pace.step
    if log.measured is not None:
        new = replace(new, measured=log.measured[np.where(shares > 0.5, following, source)])
    starts = np.flatnonzero(np.diff(new.run_of, prepend=-1))
    starts = starts[pace.resampled[new.run_of[starts]]]
    text = f"Resampled {counted(len(starts), 'run')} with another or an uneven rate"
    return new.noting(f"{text} to a time step of {pace.step:.5g}", starts)


def _between(
    first: np.ndarray,
    second: np.ndarray,
    shares: np.ndarray,
    stepwise: np.ndarray,
    geometry: Geometry,
) -> np.ndarray:
    """Rows [n, D] that lie `shares` [n] of the way on. A `stepwise` column [D] keeps its value."""
    moves = np.where(stepwise, 0, shares[:, None] * difference(second, first, geometry))
    return wrapped(first + moves, geometry)


def _interpolate(
    log: Log,
    values: np.ndarray,
    rows: np.ndarray,
    missing: np.ndarray,
    stepwise: np.ndarray,
    geometry: Geometry,
) -> None:
    """Draw a line across each short gap of `values` [N, D]; `missing` [n, D] is at `rows` [n]."""
    patterns: dict[bytes, list[int]] = {}
    for column in np.flatnonzero(missing.any(axis=0)):
        patterns.setdefault(missing[:, column].tobytes(), []).append(int(column))
    for columns in patterns.values():
        own = rows[missing[:, columns[0]]]
        first, last = stretches(own, log.ends)
        lengths = last - first + 1
        short = (lengths <= LONGEST_GAP) & (first > 0) & ~log.ends[first - 1] & ~log.ends[last]
        own = own[np.repeat(short, lengths)]
        before, after = (np.repeat(x[short], lengths[short]) for x in (first - 1, last + 1))
        line = _between(
            values[before], values[after], (own - before) / (after - before), stepwise, geometry
        )
        values[own[:, None], columns] = line[:, columns]


def _refine(log: Log, rows: np.ndarray, missing: np.ndarray, geometry: Geometry) -> None:
    """Correct the lines by what the rows about a gap say, as fitted where there is no gap.

    A line knows nothing of a lost action, though the states after it show what it was.
    """
    assert log.measured is not None
    size = log.states.shape[1]
    free = np.ones(missing.shape[1], bool)
    free[[column for four in geometry.quaternions for column in four]] = False
    context = min(_CONTEXT, _MOST_FEATURES // (2 * len(free)))
    first, last = stretches(rows, log.ends)
    last_rows = log.bounds[1:] - 1
    for length in range(1, LONGEST_GAP + 1 if context else 0):
        span = np.arange(-context, length + context)
        examples = windows_sample(log.ends, len(span), 6000) + context
        examples = examples[log.measured[examples[:, None] + span].all(axis=1)]
        gaps = first[(last - first + 1 == length) & (first >= context)]
        gaps = gaps[last_rows[np.searchsorted(last_rows, gaps - context)] > gaps + span[-1]]
        if len(gaps) == 0 or len(examples) < 10 * 2 * context * len(free):
            continue
        around, off_line = _around(log, geometry, examples, length, context, free)
        weights, shift = least_squares(around, off_line)
        # The fit is trusted no further from the line than any example lay.
        bounds = off_line.min(axis=0), off_line.max(axis=0)
        for some in np.array_split(gaps, len(gaps) // 1000 + 1):
            around, present = _around(log, geometry, some, length, context, free)
            corrections = np.nan_to_num(np.clip(around @ weights + shift, *bounds) - present)
            cells = (some[:, None] + np.arange(length)).ravel()
            wanted = missing[np.searchsorted(rows, cells)] & free
            corrections = np.where(wanted, corrections.reshape(wanted.shape), 0)
            better = wrapped(log.states[cells] + corrections[:, :size], geometry)
            log.states[cells] = np.where(wanted[:, :size], better, log.states[cells])
            log.actions[cells] += corrections[:, size:]
    # An estimate must not widen a column's range, which the normaliser is fitted to.
    missing = missing & free
    for values, wanted in ((log.states, missing[:, :size]), (log.actions, missing[:, size:])):
        estimates = values[rows]
        values[rows] = np.where(wanted, np.nan, estimates)
        low, high = column_range(values)
        values[rows] = np.where(wanted, np.clip(estimates, low, high), estimates)


def _around(
    log: Log, geometry: Geometry, firsts: np.ndarray, length: int, context: int, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For stretches of `length` rows: the rows about each [n, F], and how far its own rows lie
    from the line across it [n, length (S + A)]."""
    rows = firsts[:, None] + np.arange(-context, length + context)
    anchors = firsts[:, None] - 1
    states = difference(log.states[rows], log.states[anchors], geometry)
    moves = np.concatenate([states, log.actions[rows] - log.actions[anchors]], axis=2, dtype=float)
    shares = np.arange(1, length + 1)[:, None] / (length + 1)
    off_line = moves[:, context:-context] - shares * moves[:, None, -context]
    moves[:, context - 1] = np.hstack([log.states[firsts - 1], log.actions[firsts - 1]])
    about = np.concatenate([moves[:, :context], moves[:, -context:]], axis=1)[..., free]
    return about.reshape(len(firsts), -1), off_line.reshape(len(firsts), -1)
