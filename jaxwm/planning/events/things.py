"""Find the things: groups of columns that hold their values between sparse changes."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.planning.events.columns import NO_EVENTS, Readout, heading, robust_fit, spread, thinned
from jaxwm.planning.events.hand import Hand

# Sizes of changes are in standard deviations of their column, and lengths in the hand's steps.
_WINDOW = 10  # rows through which a column must be still
_STILL = 0.12  # its range then
_RESTS = 0.3  # a slow column is still in this share of the windows
_RESTS_ANYWAY = 0.1  # and in this share of those in which the hand would move it most
_ELSEWHERE = 0.05  # a held column is away from its usual value in this share of quiet windows
_BRIEF = 24  # windows between two quiet ones, at most, for the change to count as one event
_TOGETHER, _AS_ONE = 0.55, 0.9  # overlap of the changes of one mover's columns, and one light's
_INSIDE = 0.8  # share of a column's changes that fall within those of its thing
_MAX_LEVELS = 8
_FOLLOWS = 0.3  # share of the hand's spread that is left after a fit on the column that follows it
_DIAL_SPREAD = 4.0
_FEWEST_CHANGES = 10


class Things(NamedTuple):
    """Lights jump between a few levels, and movers go anywhere."""

    lights: Readout  # [D] one column of each
    levels: np.ndarray  # [D, V] the values that it takes, the last repeated to fill V
    # [C, H + 1] where the hand is while it moves each mover. The last entry is the setting of a
    # mover that follows no axis, such as a dial, and 0 for the others.
    movers: Readout
    owner: np.ndarray  # [S] each column's thing, movers before lights; -1 for the agent's

    def levels_of(self, states: np.ndarray) -> np.ndarray:
        """[..., S] -> [..., D] the index of each light's level."""
        return np.abs(self.lights(states)[..., None] - self.levels).argmin(axis=-1).astype(np.int8)


class _Windows(NamedTuple):
    """Overlapping stretches of the data, with every column standardised."""

    starts: np.ndarray  # [W] rows
    values: np.ndarray  # [W, rows, S]
    still: np.ndarray  # [W, S]


class _Bursts(NamedTuple):
    """Stretches of change between two quiet windows, in which all slow columns are still."""

    before: np.ndarray  # [B] windows
    after: np.ndarray  # [B]
    changed: np.ndarray  # [B, S] whether a column ends at another value
    stirred: np.ndarray  # [B, S] whether it moves at all
    held: np.ndarray  # [S] whether it keeps the values that it is given


def find_things(data: Trajectories, hand: Hand) -> Things:
    """Raises InputError if nothing rests between changes."""
    mean, deviation = data.states.mean(axis=0, dtype=float), data.states.std(axis=0, dtype=float)
    scale = 1 / np.where(deviation > 0, deviation, np.inf)
    standard = ((data.states - mean) * scale).astype(np.float32)
    starts = data.window_starts(_WINDOW - 1)[:: _WINDOW // 2]
    if not len(starts):
        raise InputError(NO_EVENTS.format(f"no episode has {_WINDOW} rows"))
    rows = starts[:, None] + np.arange(_WINDOW)
    values = standard[rows]
    windows = _Windows(starts, values, np.ptp(values, axis=1) < _STILL)
    slow = (windows.still.mean(axis=0) > _RESTS) & (deviation > 0)
    slow &= _rests_anyway(values, hand, data.states[rows[:, [1, -2]]])
    slow[hand.columns] = False
    bursts = _bursts(data, windows, slow)

    held = np.flatnonzero(bursts.held).tolist()
    levels = {column: _levels(standard[:, column]) for column in held}
    jumps = np.array([len(levels.get(column, ())) > 1 for column in range(len(slow))])
    movers = _groups(bursts.changed, bursts.held & ~jumps, _TOGETHER, _INSIDE)
    lights = _groups(bursts.changed, bursts.held & jumps, _AS_ONE, np.inf)
    owner, involved = (
        np.full(len(slow), -1),
        np.zeros((len(bursts.before), len(movers + lights)), bool),
    )
    for index, group in enumerate(movers + lights):
        owner[group], involved[:, index] = index, bursts.changed[:, group].mean(axis=1) >= 0.3
    # A cube's height, say, returns to the same value, and yet is the cube's.
    for column in np.flatnonzero(slow & ~bursts.held & bursts.stirred.any(axis=0) & bool(movers)):
        inside = involved[bursts.stirred[:, column], : len(movers)].mean(axis=0)
        owner[column] = inside.argmax() if inside.max() > _INSIDE else -1

    def standardised(columns: np.ndarray, size: float = 1.0) -> Readout:
        return Readout(columns, size * scale[columns], -size * (scale * mean)[columns])

    places = []
    for index, group in enumerate(movers):
        alone = involved[:, index] & (involved.sum(axis=1) == 1)
        moving = data.states[
            _moving_rows(windows, group, bursts.before[alone], bursts.after[alone])
        ]
        dial = standardised(group[bursts.changed[:, group].sum(axis=0).argmax()], _DIAL_SPREAD)
        places.append(_place(moving, np.flatnonzero(owner == index), hand, dial))
    shown = np.array([max(group, key=lambda column: len(levels[column])) for group in lights], int)
    most = max((len(levels[column]) for column in shown), default=1)
    padded = [np.pad(levels[column], (0, most - len(levels[column])), "edge") for column in shown]
    movers_readout = Readout.stack(places, (len(hand.axes.columns) + 1,))
    return Things(
        standardised(shown), np.reshape(padded, (len(shown), most)), movers_readout, owner
    )


def _bursts(data: Trajectories, windows: _Windows, slow: np.ndarray) -> _Bursts:
    quiet, value = np.flatnonzero(windows.still[:, slow].all(axis=1)), windows.values.mean(axis=1)
    if not slow.any() or len(quiet) < 2:
        raise InputError(NO_EVENTS.format("no column rests while the agent moves"))
    gaps, episodes = np.diff(quiet), data.episode_of(windows.starts[quiet])
    brief = (gaps > 1) & (gaps <= _BRIEF) & (np.diff(episodes) == 0)
    before, after = quiet[:-1][brief], quiet[1:][brief]
    changed, stirs = (
        np.abs(value[after] - value[before]) > _STILL,
        np.cumsum(~windows.still, axis=0),
    )
    elsewhere = np.abs(value[quiet] - np.median(value[quiet], axis=0)) > _STILL
    held = slow & (elsewhere.mean(axis=0) > _ELSEWHERE) & (changed.sum(axis=0) >= _FEWEST_CHANGES)
    if not held.any():
        raise InputError(NO_EVENTS.format("no column changes and then keeps its new value"))
    return _Bursts(before, after, changed, stirs[after] > stirs[before], held)


def _moving_rows(
    windows: _Windows, columns: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Rows at which `columns` move, within the bursts between those windows if there are enough."""
    edges = np.zeros(len(windows.starts), int)
    edges[before] += 1
    edges[after] -= 1
    moves = np.abs(np.diff(windows.values[:, ::3][..., columns], axis=1)).max(axis=2) > _STILL / 2
    within = moves & (np.cumsum(edges) > 0)[:, None]
    window, third = np.nonzero(within if within.sum() >= _FEWEST_CHANGES else moves)
    return thinned(windows.starts[window] + 3 * third + 1)


def _rests_anyway(windows: np.ndarray, hand: Hand, ends: np.ndarray) -> np.ndarray:
    """[S] whether a column often rests during those moves of the hand that predict it to change.

    An arm's joint never does. `ends` [W, 2, S] are the states at which the windows begin and end.
    """
    turns = heading(hand.angles(ends))
    parts = np.diff(hand.axes(ends), axis=1)[:, 0], np.angle(turns[:, 1] * turns[:, 0].conj())
    moves = np.column_stack(parts).astype(float)
    change = windows[:, -3:].mean(axis=1) - windows[:, :3].mean(axis=1)
    usual = change.clip(*np.quantile(change, [0.02, 0.98], axis=0))
    expected = np.abs(moves @ np.linalg.lstsq(moves, usual, rcond=None)[0])
    most = expected >= np.quantile(expected, 0.9, axis=0)
    rests = most & (np.abs(change) < _STILL / 3)
    return np.asarray(rests.sum(axis=0) > _RESTS_ANYWAY * most.sum(axis=0))


def _levels(values: np.ndarray) -> np.ndarray:
    """The few values [V] that a column jumps between, or none if it passes through others."""
    ordered = np.sort(thinned(values))
    clusters = np.split(ordered, np.flatnonzero(np.diff(ordered) > _STILL) + 1)
    if len(clusters) > _MAX_LEVELS or max(map(np.ptp, clusters)) > 2 * _STILL:
        return np.zeros(0)
    return np.array([cluster.mean() for cluster in clusters])


def _groups(
    changed: np.ndarray, among: np.ndarray, overlap: float, inside: float
) -> list[np.ndarray]:
    """Join the columns `among` [S] whose changes [events, S] overlap, or lie inside another's."""
    columns = np.flatnonzero(among)
    both = changed[:, columns].T.astype(float) @ changed[:, columns]
    own = np.diag(both)
    joined = both > overlap * (own[:, None] + own - both)
    joined |= both > inside * np.minimum(own[:, None], own)
    count, labels = connected_components(joined, directed=False)
    return [columns[labels == label] for label in range(count)]


def _place(moving: np.ndarray, own: np.ndarray, hand: Hand, dial: Readout) -> Readout:
    """The hand's position as a function of a mover's columns, from states [N, S] as it moves."""
    entries, follows = [], False
    for position in hand.axes(moving).T.astype(float):
        fits = [robust_fit(moving[:, [column]].astype(float), position[:, None]) for column in own]
        best = int(np.argmin([spread(residuals[:, 0]) for _, residuals in fits]))
        (slope, constant), left = fits[best][0][:, 0], spread(fits[best][1][:, 0])
        if left < _FOLLOWS * spread(position) and spread(position) > 1:
            entries.append(Readout(own[best], slope, constant))
            follows = True
        else:
            entries.append(Readout.constant(np.median(position, keepdims=True)[0]))
    return Readout.stack([*entries, Readout.constant(np.zeros(())) if follows else dial], ())
