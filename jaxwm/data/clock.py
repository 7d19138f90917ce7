"""Put rows in the order of their time stamps, and count the time steps between them."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from jaxwm.data.columns import shown
from jaxwm.data.geometry import difference
from jaxwm.data.log import Log, counted, stretches, windows_sample
from jaxwm.data.motion import quantile
from jaxwm.data.schema import Geometry
from jaxwm.errors import InputError

_SAME_RATE = 0.02
_SLOWEST, _FASTEST = 1.5, 200  # how far a run's rate may be from the one that it is resampled to
_REORDERED_STEPS = 5  # a clock that goes back further has been restarted


@dataclass(frozen=True)
class Pace:
    step: float  # the time from one row to the next
    ticks: np.ndarray | None  # [N] a run's own steps from each row to the next; None if all 1
    resampled: np.ndarray  # [runs] whether a run's rows are not `step` apart


def in_order(log: Log) -> Log:
    """With time stamps that rise within each episode."""
    assert log.times is not None
    if not (((np.diff(log.times) > 0) | log.ends[:-1]).all() and np.isfinite(log.times.sum())):
        log = _without_repeats(_sorted(_with_stray_stamps_mended(log)))
    return _without_bursts(log)


def pace_of(log: Log, geometry: Geometry, wanted: float | None) -> Pace:
    """How the rows lie on a grid of `wanted` or, without it, of the step that most time has.

    Raises:
        InputError: if a run is too slow to be resampled to that step, or changes to such a rate.
    """
    assert log.times is not None
    gaps, within = np.diff(log.times, append=np.nan), ~log.ends
    if not within.any():
        return Pace(wanted or 1.0, None, np.zeros(len(log.runs), bool))
    edges = np.flatnonzero(np.diff(log.run_of, prepend=-1, append=-1))
    usual = _usual_step(gaps[within])
    ticks, uneven = None, np.zeros(len(log.runs), bool)
    steps, durations = np.full(len(log.runs), usual), np.ones(len(log.runs))
    if ((np.abs(gaps - usual) > _SAME_RATE * usual) & within).any():
        ticks, durations = np.ones(len(gaps), np.int32), np.zeros(len(log.runs))
        for first, stop in pairwise(edges):
            rows, run = first + np.flatnonzero(within[first:stop]), log.run_of[first]
            if len(rows):
                steps[run] = _usual_step(gaps[rows]) if len(rows) >= 5 else usual
                ticks[rows], uneven[run] = _count_ticks(log, geometry, rows, gaps[rows], steps[run])
                short = rows[ticks[rows] <= 3]
                durations[run] = gaps[short].sum()
                if len(short) >= 5:
                    steps[run] = durations[run] / ticks[short].sum()
                _check_steady(log, rows, ticks[rows], steps[run], wanted)
    order = np.argsort(steps)
    middle = steps[order][np.searchsorted(np.cumsum(durations[order]), 0.51 * durations.sum())]
    step = wanted or float(f"{middle:.5g}")
    ratios = np.where(durations > 0, steps / step, 1)
    for run in np.flatnonzero((ratios > _SLOWEST) | (ratios < 1 / _FASTEST))[:1]:
        source = "is needed" if wanted else "is usual in these files"
        remedy = "check the time column's unit"
        if 1 < ratios[run] < _FASTEST:
            remedy = f"leave it out, or train at its rate with --time-step {steps[run]:.5g}"
        raise InputError(
            f"{shown(log.runs[run])} has a time step of {steps[run]:.5g}, where {step:.5g} "
            f"{source}; {remedy}"
        )
    return Pace(step, ticks, uneven | (np.abs(ratios - 1) > _SAME_RATE))


def _usual_step(gaps: np.ndarray) -> float:
    gaps = gaps[:: len(gaps) // 50_000 + 1]
    step = float(np.quantile(gaps, 0.5, method="lower"))
    if (np.abs(gaps / step - np.rint(gaps / step)) < 0.05).mean() < 0.8:
        # Rows may come in bursts, whose median says little, so only pauses are left out.
        return float(gaps[gaps < max(1.8 * step, 1.2 * np.quantile(gaps, 0.9))].mean())
    return float(gaps[np.abs(gaps / step - 1) < 0.55].mean())


def _count_ticks(
    log: Log, geometry: Geometry, rows: np.ndarray, gaps: np.ndarray, step: float
) -> tuple[np.ndarray, bool]:
    """The whole steps [n] in each of one run's `gaps` [n], and whether its rows are uneven.

    Stamps jitter either because the rows were taken at uneven times, or because evenly taken rows
    were stamped late. The states tell which.
    """
    from scipy.ndimage import median_filter, uniform_filter1d

    ratios = np.minimum(gaps / step, 1e6)
    whole = np.rint(ratios)
    off_grid = np.abs(ratios - whole) > 0.05
    counts = np.where(ratios > 1.75, whole, 1)
    if whole.min() >= 1 and off_grid.mean() < 0.02:
        return whole, False
    if len(rows) < 20:
        return counts, False
    if _states_follow_the_stamps(log, geometry, rows, ratios):
        return counts, True
    # Stamps scatter about a grid whose phase may drift, and only a lag that stays is a lost row.
    position = np.append(0, np.cumsum(ratios))
    if off_grid.mean() >= 0.2:
        phase = uniform_filter1d(np.exp(2j * np.pi * position), 41)
        if np.median(np.abs(phase)) > 0.3:
            whole = np.diff(np.rint(position - np.unwrap(np.angle(phase)) / (2 * np.pi)))
        else:
            whole = np.where(ratios > max(2.5, 1.5 * np.quantile(ratios, 0.9)), whole, 1)
    lag = median_filter(np.append(0, np.cumsum(whole - 1)), 9, mode="nearest")
    counts = 1 + np.maximum(np.diff(lag), 0)
    drift = uniform_filter1d(ratios - counts, min(100, len(rows)))
    if np.abs(drift).max() > 0.25:  # the rate itself changes
        return np.where(ratios > 1.75, np.rint(ratios), 1), True
    return counts, False


def _states_follow_the_stamps(
    log: Log, geometry: Geometry, rows: np.ndarray, ratios: np.ndarray
) -> bool:
    """Whether the states' steps become smoother when they are divided by their time."""
    rows, ratios = rows[:5000], ratios[:5000, None]
    steps = difference(log.states[rows + 1], log.states[rows], geometry)
    single = np.maximum(ratios[1:], ratios[:-1])[:, 0] < 1.75
    as_even, as_stamped = (
        quantile(np.abs(np.diff(each, axis=0))[single], 0.6) for each in (steps, steps / ratios)
    )
    return bool((as_stamped < 0.8 * as_even).sum() > (as_even < 0.6 * as_stamped).sum())


def _check_steady(
    log: Log, rows: np.ndarray, ticks: np.ndarray, step: float, wanted: float | None
) -> None:
    """Row after row that is several steps on is a slower rate, and no loss."""
    first, last = stretches(rows[ticks > 1], log.ends)
    for start in first[last - first >= 20][:1]:
        slower = step * float(np.median(ticks[np.searchsorted(rows, start) :][:20]))
        if wanted is None or slower > _SLOWEST * wanted:
            raise InputError(
                f"{log.place(start)}: the time step changes from {step:.5g} to {slower:.5g}; "
                f"split the file there, or train at the slower rate with --time-step {slower:.5g}"
            )


def _with_stray_stamps_mended(log: Log) -> Log:
    """A stamp that is missing, or far from two neighbours that agree, is put between them."""
    assert log.times is not None and log.names is not None
    times = np.where(np.isfinite(log.times), log.times, np.nan)
    gaps = np.diff(times)
    step = float(quantile(np.where(gaps > 0, gaps, np.nan)[:, None], 0.5)[0])
    across = (times[2:] - times[:-2]) / (step or np.inf)
    stray = (np.abs(across - 2) < 0.6) & (np.abs(gaps[:-1] - step) > 3 * step)
    times[1:-1][stray & ~log.ends[:-2] & ~log.ends[1:-1]] = np.nan
    missing = np.flatnonzero(np.isnan(times))
    if len(missing) == 0:
        return log
    if len(missing) > 0.9 * len(times):
        raise InputError(f"{log.where}: the column {log.names.time!r} holds no time stamps")
    first, last = stretches(missing, log.ends)
    outer = (first == 0) | log.ends[first - 1] | log.ends[last]
    known = np.flatnonzero(~np.isnan(times))
    times[missing] = np.interp(missing, known, times[known])
    for start, end in zip(first[outer], last[outer], strict=True):
        anchor = max(start - 1, 0) if log.ends[end] else end + 1
        times[start : end + 1] = times[anchor] + step * (np.arange(start, end + 1) - anchor)
    text = f"Took {counted(len(missing), 'missing or stray time stamp')} from the neighbouring rows"
    return replace(log, times=times).noting(text, missing, log.names.time)


def _sorted(log: Log) -> Log:
    """Rows that arrived out of order are sorted, and a clock that starts again ends an episode."""
    assert log.times is not None
    times, bounds = log.times, log.bounds
    backward = np.flatnonzero((np.diff(times) < 0) & ~log.ends[:-1])
    restarts = [np.empty(0, int)]
    for episode in np.unique(np.searchsorted(bounds, backward, "right") - 1):
        first = bounds[episode]
        own = times[first : bounds[episode + 1]]
        gaps = np.diff(own)
        back = np.flatnonzero(gaps < 0)
        if len(back) > 0.4 * np.count_nonzero(gaps):  # newest first, or in no order at all
            continue
        far = gaps[back] < -_REORDERED_STEPS * np.median(gaps[gaps > 0])
        restarts.append(
            first + back[far | (own[back + 1] <= own[0] + 1e-3 * -gaps[back]) & (back > 0)]
        )
    if len(cuts := np.concatenate(restarts)):
        text = f"Ended the episode at {counted(len(cuts), 'place')} where the clock goes back"
        log = log.cut_after(cuts).noting(text, cuts + 1)
    if len(swapped := np.setdiff1d(backward, cuts)):
        log = log.noting(f"Sorted {counted(len(swapped), 'row')} by time", swapped + 1)
        log = log.take(np.lexsort((times, np.cumsum(log.ends) - log.ends)))
    return log


def _without_repeats(log: Log) -> Log:
    """A row that was written twice is dropped. Other rows that share a stamp are spread out."""
    assert log.times is not None
    repeats = np.flatnonzero((np.diff(log.times) == 0) & ~log.ends[:-1]) + 1
    if len(repeats) == 0:
        return log
    same = np.ones(len(repeats), bool)
    for values in (log.states, log.actions):
        same &= ~(np.abs(values[repeats] - values[repeats - 1]) > 0).any(axis=1)
    if same.mean() > 0.9 or len(repeats) < 0.2 * len(log.ends):
        copies = repeats[same]
        if len(copies):
            log = log.noting(f"Dropped {counted(len(copies), 'repeated row')}", copies)
            log = log.take(np.delete(np.arange(len(log.ends)), copies - 1))
    return _with_repeats_spread_out(log, "whose time stamp repeats")


def _without_bursts(log: Log) -> Log:
    """Rows that were taken evenly, but stamped as they arrived in batches, are spread out."""
    assert log.times is not None
    rows = windows_sample(log.ends, 1)
    gaps = log.times[rows + 1] - log.times[rows]
    if len(rows) < 50:
        return log
    long = gaps > (limit := 3 * np.median(gaps))
    if (
        long.sum() < max(10, 0.01 * len(rows))
        or np.median(gaps[long]) * long.sum() < gaps[~long].sum()
    ):
        return log
    steps = np.abs(log.states[rows + 1] - log.states[rows])
    if (quantile(steps[long], 0.5) > 2 * quantile(steps[~long], 0.5)).any():
        return log  # time did pass between the batches
    opens = np.append(True, (np.diff(log.times) > limit) | log.ends[:-1])
    batched = replace(log, times=log.times[opens][np.cumsum(opens) - 1])
    return _with_repeats_spread_out(batched, "that arrived in batches")


def _with_repeats_spread_out(log: Log, which: str) -> Log:
    assert log.times is not None
    times = log.times.copy()
    repeats = np.flatnonzero((np.diff(times) == 0) & ~log.ends[:-1]) + 1
    if len(repeats) == 0:
        return log
    bounds = log.bounds
    for episode in np.unique(np.searchsorted(bounds, repeats, "right") - 1):
        own = times[bounds[episode] : bounds[episode + 1]]
        own[:] = _spread_out(own, log, bounds[episode])
    text = f"Spread out {counted(len(repeats), 'row')} {which}"
    stuck = np.flatnonzero(np.diff(times) <= 0)  # with no other stamp to go by, no step is known
    return replace(log, times=times).cut_after(stuck).noting(text, repeats)


def _spread_out(times: np.ndarray, log: Log, first_row: int) -> np.ndarray:
    """[n] rising times for stamps [n] that are coarser than the rows, or sometimes stuck."""
    firsts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    if len(firsts) < 2:
        if len(times) < len(log.ends) / 10:
            return times
        raise InputError(
            f"{log.place(first_row)}: all rows have one time stamp; "
            "name another column with --time, or give --time none"
        )
    counts = np.diff(firsts, append=len(times))
    rates = np.diff(times[firsts]) / counts[:-1]
    step = float(np.median(rates))
    # The first stamp's rows are the last of its span, and a pause is no reason to slow down.
    rates = np.append(np.where(rates > 1.5 * step, step, rates), step)
    rates[0], starts = min(rates[0], step), times[firsts]
    starts[0] = max(starts[0], starts[1] - counts[0] * step) if counts[0] > 1 else starts[0]
    within = np.arange(len(times)) - np.repeat(firsts, counts)
    return np.repeat(starts, counts) + within * np.repeat(rates, counts)
