"""Find the angles that wrap and the quaternions among a log's states, or take the user's word."""

import math
import re
from collections.abc import Sequence

import numpy as np

from jaxwm.data.columns import Columns, Headers, listing, matches, name_and_unit, select
from jaxwm.data.log import Log, counted, windows_sample
from jaxwm.data.motion import felt_elsewhere, few_valued, quantile, steps_above
from jaxwm.data.schema import Angle, Geometry
from jaxwm.errors import InputError

_TURNS = (math.tau, 360.0)
_QUATERNION_NAME = re.compile(
    r"quat|orient|(^|[^a-z])(q|rot|rotation)[_.]?[wxyz0-4]($|[^a-z])", re.I
)


def with_geometry(log: Log, columns: Columns) -> tuple[Log, Geometry]:
    """The log with a note of what was found, and its geometry.

    Raises:
        InputError: if a named column is no state, or cannot be what it is said to be.
    """
    names = log.column_names[: log.states.shape[1]]
    headers: Headers = {name: (name,) for name in names}
    if columns.quaternions is None:
        quaternions = _find_quaternions(log, names)
        for four in quaternions:
            log = log.noting(
                f"{listing([names[index] for index in four])} form a quaternion, so q and -q "
                "count as one orientation; --quaternions overrules"
            )
    else:
        chosen = select(columns.quaternions, headers, "the state", "quaternions")
        quaternions = _given_quaternions(log, [names.index(name) for name in chosen], names)
    taken = {index for four in quaternions for index in four}
    if columns.angles is not None:
        return log, Geometry(_given_angles(log, columns.angles, headers), quaternions)
    angles = tuple(angle for angle in _find_angles(log) if angle.column not in taken)
    for angle in angles:
        log = log.noting(
            f"{names[angle.column]} is an angle that wraps from {angle.low + angle.period:.6g} "
            f"to {angle.low:.6g}; --angles overrules"
        )
    return log, Geometry(angles, quaternions)


def _find_quaternions(log: Log, names: Sequence[str]) -> tuple[tuple[int, ...], ...]:
    """Four neighbours of unit length. A cosine and a sine beside two zeros have that too."""
    rows, candidates = windows_sample(log.ends, 1, 4000), []
    if len(rows) < 10:
        return ()
    here, following = log.states[rows].astype(float), log.states[rows + 1]
    for first in range(len(names) - 3):
        four = slice(first, first + 4)
        squares = here[:, four] ** 2
        excess = squares.sum(axis=1, keepdims=True) - 1
        error = quantile(np.abs(excess), 0.9)[0]
        if error > 0.05 or few_valued(here[:, four]).all():
            continue
        without_one = quantile(np.abs(excess - squares), 0.99).min()
        if (
            without_one > 3 * quantile(np.abs(excess), 0.99)[0] + 1e-6
            or all(_QUATERNION_NAME.search(name) for name in names[four])
            or ((here[:, four] * following[:, four]).sum(axis=1) < -0.9).any()
        ):
            candidates.append((error, first))
    chosen: list[int] = []
    for _, first in sorted(candidates):
        if all(abs(first - other) >= 4 for other in chosen):
            chosen.append(first)
    return tuple(tuple(range(first, first + 4)) for first in sorted(chosen))


def _given_quaternions(
    log: Log, indices: list[int], names: Sequence[str]
) -> tuple[tuple[int, ...], ...]:
    if len(indices) % 4:
        raise InputError(f"--quaternions names {counted(len(indices), 'column')}; each has four")
    quaternions = tuple(tuple(indices[first : first + 4]) for first in range(0, len(indices), 4))
    for four in quaternions:
        lengths = np.linalg.norm(log.states[windows_sample(log.ends, 0)][:, four], axis=1)
        if abs((length := quantile(lengths[:, None], 0.5)[0]) - 1) > 0.1:
            raise InputError(
                f"{listing([names[index] for index in four])} are no unit quaternion: "
                f"their length is about {length:.3g}"
            )
    return quaternions


def _find_angles(log: Log) -> list[Angle]:
    """Columns that leave at one edge of their range, and go on as before from the other."""
    rows = windows_sample(log.ends, 2)
    if len(rows) < 10:
        return []
    first, second, third = (log.states[rows + n].astype(float) for n in range(3))
    lows, highs = quantile(first, (0.002, 0.998))
    step, rough = quantile(np.abs(second - first), 0.5), np.abs(first - 2 * second + third)
    bend, widths = quantile(rough, 0.5), highs - lows
    smooth = (bend < widths / 12) & (step < widths / 3) & ~few_valued(first)
    leaps, columns = steps_above(log, np.where(smooth, widths / 2, np.inf), Geometry())
    found = (
        _wrapping(log, int(column), leaps[columns == column], first[:, column], bend[column])
        for column in np.unique(columns)
    )
    return [angle for angle in found if angle]


def _wrapping(
    log: Log, column: int, leaps: np.ndarray, sample: np.ndarray, bend: float
) -> Angle | None:
    """The angle that explains a column's `leaps` [n], if one does."""
    values = log.states[:, column]
    leaps = leaps[(leaps > 0) & (leaps < len(values) - 2)]
    leaps = leaps[~log.ends[leaps - 1] & ~log.ends[leaps + 1]][:5000]
    around = values[leaps[:, None] + np.arange(-1, 3)].astype(float)
    complete = np.isfinite(around).all(axis=1)
    leaps, around = leaps[complete], around[complete]
    if len(leaps) == 0:
        return None
    steps = np.diff(around, axis=1)

    def sizes_and_slack(period: float) -> tuple[np.ndarray, np.ndarray]:
        """Each leap less the motion about it, and how much that motion changes."""
        sides = steps[:, ::2] - period * np.round(steps[:, ::2] / period)
        return np.abs(steps[:, 1] - sides.mean(axis=1)), np.abs(sides[:, 1] - sides[:, 0])

    guess = float(np.quantile(np.abs(steps[:, 1]), 0.5, method="lower"))
    for _ in range(2):
        guess = float(np.quantile(sizes_and_slack(guess)[0], 0.5, method="lower"))
    low, high = quantile(sample[:, None], (0.002, 0.998))[:, 0]
    if not guess > 0:
        return None
    for period in (*_TURNS, _rounded(guess, 2 * bend / math.sqrt(len(leaps)))):
        sizes, slack = sizes_and_slack(period)
        wraps = np.abs(sizes - period) <= np.minimum(8 * bend + slack + 1e-3 * period, period / 6)
        if not wraps.any() or high - low > 1.01 * period + 4 * bend:
            continue
        edges = np.append(around[wraps, 1:3], [low, high])
        if np.ptp(edges) > 1.01 * period + 8 * bend:
            continue
        start, error = _low(edges, period, 4 * bend), abs(np.median(sizes[wraps]) - period)
        passes_through = (np.histogram(sample, 8, (low, high))[0] > 0.02 * len(sample)).all()
        if period in _TURNS:
            # An angle that only ever trembles about its seam shows in nothing but where that lies.
            at_seam = start in (0, -period / 2) and np.ptp(edges) < period + min(
                4 * bend, 0.01 * period
            )
            if (
                wraps.mean() >= 0.3
                and error < 0.002 * period + 2 * bend
                and (passes_through or at_seam)
            ):
                return Angle(column, period, start)
        # Other periods need more proof: a switch or an elastic bounce leaps by a fixed size too.
        elif wraps.sum() >= 2 and wraps.mean() >= 0.7 and passes_through:
            felt = felt_elsewhere(log, Geometry(), leaps[wraps], leaps[wraps] + 1, column)
            return None if felt else Angle(column, period, start)
    return None


def _rounded(period: float, error: float) -> float:
    """The round number or the encoder's power of two within `error`, or `period` itself."""
    round_ones = (2.0 ** round(math.log2(period)), float(f"{period:.2g}"))
    return next((each for each in round_ones if abs(each - period) <= error), period)


def _low(values: np.ndarray, period: float, noise: float) -> float:
    """Where the range begins: at a customary place if that holds `values`."""
    least, most, slack = values.min(), values.max(), noise + 1e-3 * period
    fitting = (
        low for low in (-period / 2, 0.0) if low - slack <= least and most <= low + period + slack
    )
    return next(fitting, float(least + most - period) / 2)


def _given_angles(log: Log, given: Sequence[str], headers: Headers) -> tuple[Angle, ...]:
    names, angles = list(headers), {}
    found = {angle.column: angle for angle in _find_angles(log)}
    for entry in given:
        name, period = entry, None
        if not matches(entry, headers) and (parts := re.fullmatch(r"(.+)=(\d+\.?\d*)", entry)):
            name, period = parts[1], float(parts[2])
        for column in map(names.index, select([name], headers, "the state", "angles")):
            if period is None and column in found:
                angles[column] = found[column]
                continue
            ends = quantile(log.states[:, column : column + 1], (0.002, 0.998))[:, 0]
            turn = _turn_of(names[column], float(np.ptp(ends))) if period is None else period
            angles[column] = Angle(column, turn, _low(ends, turn, 0.0))
    return tuple(angles[column] for column in sorted(angles))


def _turn_of(name: str, width: float) -> float:
    """The period of an angle that is never seen to wrap."""
    words = re.findall("[a-z°]+", f"{name} {name_and_unit(name)[1]}".lower())
    if {"deg", "degree", "degrees", "°"} & set(words):
        return 360.0
    if {"rad", "radian", "radians"} & set(words) or width <= 1.01 * math.tau:
        return math.tau
    raise InputError(
        f"{name!r} never wraps in this data, so its period is unknown; "
        f"give it as in --angles {name + '=360'!r}"
    )
