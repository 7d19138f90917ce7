"""Find where an episode really ends: at jumps that no dynamics explains, flagged or not.

A bounce, a grasp or a switch moves some columns at once, while the others carry on. A reset moves
most of them, away from both their own course and what the state and the action would predict.
"""

from dataclasses import dataclass, replace

import numpy as np

from jaxwm.data.geometry import difference
from jaxwm.data.log import BLOCK_ROWS, Log, counted, windows_sample
from jaxwm.data.motion import Motion, felt_elsewhere, least_squares, prompts, quantile, steps_above
from jaxwm.data.schema import Geometry
from jaxwm.errors import InputError

_FEWEST_STEPS = 30
_SURPRISE = 5  # times the error that nine steps in ten stay under
_MOST_INTERLEAVED = 64
_MOST_COLUMNS = 1024  # the fit's time grows with their cube


@dataclass(frozen=True)
class _Yardstick:
    """A linear guess at each step, and how far off ordinary steps are."""

    log: Log
    geometry: Geometry
    ticks: np.ndarray | None  # [N] time steps from each row to the next
    middle: np.ndarray  # [S + A] stands in for what is missing
    weights: np.ndarray  # [S + A, S]
    shift: np.ndarray  # [S]
    limits: np.ndarray  # [S] no ordinary step is further than this from both guess and course

    def steps(self, rows: np.ndarray) -> np.ndarray:
        """[n, S] the change in one time step from each of `rows`."""
        states = self.log.states
        steps = difference(
            states.take(rows + 1, 0, mode="clip"), states.take(rows, 0, mode="clip"), self.geometry
        )
        return steps if self.ticks is None else steps / self.ticks.take(rows, mode="clip")[:, None]

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([self.log.states[rows], self.log.actions[rows]])

    def misses(self, rows: np.ndarray) -> np.ndarray:
        """[n, S] each step less the guess."""
        inputs = self.inputs(rows)
        inputs = np.where(np.isnan(inputs), self.middle, inputs)
        return self.steps(rows) - inputs @ self.weights - self.shift

    def errors(self, rows: np.ndarray) -> np.ndarray:
        return np.abs(self.misses(rows))

    def leaps(self, rows: np.ndarray) -> np.ndarray:
        """[n, S] how far each step lies outside the two about it, unless one of those undoes it."""
        ends, step = self.log.ends, self.steps(rows)
        before = np.where(((rows == 0) | ends[rows - 1])[:, None], np.nan, self.steps(rows - 1))
        after = np.where(ends.take(rows + 1, mode="clip")[:, None], np.nan, self.steps(rows + 1))
        low, high = np.fmin(before, after), np.fmax(before, after)
        undone = np.where(step > 0, -low, high) > 0.7 * np.abs(step)
        outside = np.fmax(np.fmax(low - step, step - high), 0)
        return np.where(undone & (np.abs(low + high) > 0.5 * (high - low)), 0, outside)

    def jumps(self, rows: np.ndarray) -> np.ndarray:
        """[n, S] the part of each step that neither the guess nor the course accounts for."""
        return np.minimum(self.errors(rows), self.leaps(rows))


def with_true_ends(log: Log, geometry: Geometry, motion: Motion, ticks: np.ndarray | None) -> Log:
    """Move flags that are a row off, and end an episode at every reset.

    `ticks` [N] counts the time steps from each row to the next; None means one throughout.
    """
    yardstick = _fit(log, geometry, ticks)
    if yardstick is None or not motion.lively.any():
        return log
    log = _with_flags_in_place(yardstick, motion)
    yardstick = replace(yardstick, log=log)
    resets = _resets(yardstick, motion)
    if len(resets):
        log = log.cut_after(resets).noting(
            f"Ended the episode at {counted(len(resets), 'unmarked reset')}, where most columns "
            "jump at once; --jumps keep overrules",
            resets + 1,
        )
    return _cut_at_lone_jumps(replace(yardstick, log=log), motion)


def check_not_interleaved(log: Log, geometry: Geometry) -> None:
    """Refuse rows that several systems wrote in turn: each is then like the one k rows before."""
    most = min(_MOST_INTERLEAVED, int(np.diff(log.bounds).max()) // 20)
    rows = windows_sample(log.ends, 8 * most, 500)
    if most < 2 or len(rows) < _FEWEST_STEPS:
        return

    def apart(lag: int) -> np.ndarray:
        return quantile(np.abs(difference(log.states[rows + lag], log.states[rows], geometry)), 0.8)

    def unpredicted(lag: int) -> np.ndarray:
        """[S] the median miss of a column's own last few rows, which foretell an oscillation."""
        runs = np.nan_to_num(
            log.states[
                rows[:, None] + np.array([-n for n in (5, 4, 3, 2, 1) if n % lag] + [0]) + 5
            ].astype(float)
        )
        misses = []
        for *past, present in runs.T:
            weights, shift = least_squares(np.transpose(past), present[:, None])
            misses.append(
                np.median(np.abs(np.transpose(past) @ weights + shift - present[:, None]))
            )
        return np.array(misses)

    distances = np.array([apart(lag) for lag in range(1, most + 1)])
    moving = distances[0] > 0
    unrelated = distances[0] > 0.5 * distances.max(axis=0)
    for lag in range(2, most + 1 if unrelated[moving].sum() >= moving.sum() / 2 > 0 else 0):
        near = distances[lag - 1]
        alike = unrelated & (3 * near < distances[0]) & (2 * near < apart(8 * lag))
        if alike.any() and (alike & (2 * near < unpredicted(lag)))[moving].mean() > 0.6:
            raise InputError(
                f"{log.where}: each row continues the one {lag} rows before it, as if {lag} "
                "systems were logged in turn; name the column that tells them apart with "
                "--episode, or give --jumps keep if this is one system"
            )


def _fit(log: Log, geometry: Geometry, ticks: np.ndarray | None) -> _Yardstick | None:
    size = log.states.shape[1]
    if size > _MOST_COLUMNS:
        return None
    stick = _Yardstick(log, geometry, ticks, *[np.zeros(0)] * 4)
    rows = windows_sample(log.ends, 1)
    inputs, steps = stick.inputs(rows), stick.steps(rows)
    complete = np.isfinite(inputs).all(axis=1) & np.isfinite(steps).all(axis=1)
    rows, inputs, steps = rows[complete], inputs[complete], steps[complete]
    if len(rows) < _FEWEST_STEPS:
        return None
    weights, shift = np.zeros((inputs.shape[1], size)), np.zeros(size)
    # Neither the resets nor the filler that stands for the action at one may bend the fit.
    low, high = quantile(inputs, (0.1, 0.9))
    central = ((np.abs(2 * inputs - low - high) <= 8 * (high - low)) | (low == high)).all(axis=1)
    central |= central.mean() < 0.7
    for _ in range(3 if len(rows) > 10 * inputs.shape[1] else 0):
        errors = np.abs(steps - inputs @ weights - shift)
        usual = (errors <= 2 * quantile(errors, 0.85)).mean(axis=1)
        kept = central & (usual >= np.quantile(usual, 0.15))
        weights, shift = least_squares(inputs[kept], steps[kept])
    stick = replace(stick, middle=inputs.mean(axis=0, dtype=float), weights=weights, shift=shift)
    ordinary = np.minimum(quantile(stick.errors(rows), 0.9), quantile(stick.leaps(rows), 0.95))
    return replace(stick, limits=_SURPRISE * ordinary)


def _with_flags_in_place(stick: _Yardstick, motion: Motion) -> Log:
    """If the jumps come a row before or after the flags, and not at them, the flags move."""
    log = stick.log
    flags = np.flatnonzero(log.ends[1:-1] & (log.run_of[:-2] == log.run_of[2:])) + 1
    if log.times is not None:  # where the clock shows the end, it stays
        before, at_flag, after = (log.times[flags + offset] for offset in (-1, 0, 1))
        flags = flags[(at_flag < after) & (after - at_flag < 1.5 * (at_flag - before))]
    inner = ~log.ends[flags - 1] & ~log.ends[flags + 1]
    if not inner.any():
        return log
    scale = np.maximum(
        quantile(stick.errors(windows_sample(log.ends, 1, 4000)), 0.9), 1e-3 * motion.reach
    )
    scale = np.where(motion.lively & (scale > 0), scale, np.inf)
    early, at, late = (
        np.nan_to_num(stick.errors(flags + offset) / scale)[:, motion.lively].mean(axis=1)
        for offset in (-1, 0, 1)
    )
    for offset, there, when in ((-1, early, "after"), (1, late, "before")):
        if np.median(there[inner]) > max(3, 4 * np.median(at[inner])):
            moved = flags[at < np.maximum(3, there * inner)]
            ends = log.ends.copy()
            ends[moved], ends[moved + offset] = False, True
            text = f"Moved {counted(len(moved), 'end flag')} that stood a row {when} the last state"
            return replace(log, ends=ends).noting(text, moved)
    return log


def _resets(stick: _Yardstick, motion: Motion) -> np.ndarray:
    """The rows after which the system is reset."""
    if motion.lively.sum() < 2:
        return np.empty(0, int)
    rows, wildness = _screened(stick, motion.lively)
    # The wildest steps set the standard, which keeps the hardest collisions out.
    wild = wildness > max(1, np.median(wildness[wildness > 1]) / 4 if (wildness > 1).any() else 1)
    found = np.union1d(
        _most_jump(stick, motion, rows, wildness), _land_together(stick, motion, rows[wild])
    )
    if len(found) == 0 or _follow_the_actions(stick, found, motion.lively):
        return np.empty(0, int)
    return np.union1d(found, np.intersect1d(rows, _at_the_time_limit(stick.log.cut_after(found))))


def _most_jump(
    stick: _Yardstick, motion: Motion, rows: np.ndarray, wildness: np.ndarray
) -> np.ndarray:
    """Those of `rows` after which most columns jump."""
    clear = np.maximum(stick.limits, 0.1 * motion.reach)
    able = motion.lively & (stick.limits < motion.reach)
    if able.sum() < 2:
        return rows[:0]
    jumps = stick.jumps(rows)[:, able]
    if stick.ticks is not None:  # the actions in a gap are unknown
        jumps /= np.where(stick.ticks[rows] > 1, 2, 1)[:, None]
    jumped, stirred = (
        jumps > clear[able],
        jumps > np.maximum(stick.limits, 0.01 * motion.reach)[able],
    )
    outsized = np.abs(stick.steps(rows)[:, able]) > 2 * motion.large[able]
    # A rule of the system may throw a body back a little; a reset draws the state anew.
    low, high = quantile(stick.log.states[windows_sample(stick.log.ends, 0, 4000)], (0.1, 0.9))
    far = np.abs(stick.steps(rows)[:, able]) > 0.2 * (high - low)[able]
    sure = (jumped.mean(axis=1) > 0.5) & ((jumped & outsized & far).mean(axis=1) >= 0.5)
    if sure.any() and _are_kicked(stick, rows[sure], able):
        return rows[:0]
    # A column that hardly jumps except in those resets gives away the ones that land nearby.
    witnesses = stirred[sure].sum(axis=0) >= np.maximum(3, 0.3 * stirred.sum(axis=0))
    if not witnesses.any():
        return rows[sure]
    unforeseen = (stick.errors(rows) > stick.limits)[:, able].mean(axis=1) >= 0.8
    unforeseen &= wildness > np.median(wildness[sure]) / 10
    likely = unforeseen & (stirred[:, witnesses].mean(axis=1) >= 0.5)
    blatant = jumped & far & (jumps > 10 * motion.extreme[able])
    witnesses &= blatant[sure].sum(axis=0) >= 0.7 * blatant.sum(axis=0)
    return rows[sure | likely | blatant[:, witnesses].any(axis=1)]


def _land_together(stick: _Yardstick, motion: Motion, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that lead from anywhere to one starting state, if many do.

    This finds the resets of a system so fast that no single column's jump stands out.
    """
    if len(rows) < 5:
        return rows[:0]
    leaving, landing = (stick.log.states[rows + n][:, motion.lively] for n in (0, 1))
    off = [np.abs(each - quantile(each, 0.5)) for each in (leaving, landing)]
    wide, tight = (quantile(each, 0.5) for each in off)
    gathered = 3 * tight < wide
    if gathered.mean() <= 0.6:
        return rows[:0]
    return rows[(off[1] <= 6 * tight + 0.01 * wide)[:, gathered].mean(axis=1) > 0.8]


def _screened(stick: _Yardstick, lively: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows [n] whose step is unusual, and how wild each is: above 1, it could go anywhere.

    The misses are whitened, so that a position which parts from its velocity stands out even
    where each alone is hard to guess. This is the one pass over all rows.
    """
    log, states = stick.log, stick.log.states
    sample = windows_sample(log.ends, 1, 5000)
    misses = np.nan_to_num(stick.misses(sample))
    scale = np.where(lively, quantile(np.abs(misses), 0.9) + 1e-3 * stick.limits + 1e-30, np.inf)
    whitening = np.diag(1 / scale)
    for _ in range(2):
        sizes = np.linalg.norm(misses @ whitening, axis=1)
        usual = misses[sizes <= np.quantile(sizes, 0.85)] / scale
        variances, directions = np.linalg.eigh(usual.T @ usual / len(usual))
        whitening = directions / np.sqrt(variances + 1e-3) / scale[:, None]
    ordinary = np.quantile(np.linalg.norm(misses @ whitening, axis=1), 0.9)
    elsewhere = difference(
        states[np.roll(sample, len(sample) // 3)], states[sample], stick.geometry
    )
    wild = np.median(np.linalg.norm(np.nan_to_num(elsewhere) @ whitening, axis=1)) / 5

    of_states, of_actions = np.split(stick.weights @ whitening, [states.shape[1]])
    matrices = [x.astype(states.dtype) for x in (whitening, of_states, of_actions)]
    shifts = np.tile((stick.shift @ whitening).astype(states.dtype), (BLOCK_ROWS, 1))
    found = []
    for start in range(0, len(states) - 1, BLOCK_ROWS):
        block = states[start : start + BLOCK_ROWS + 1]
        count = len(block) - 1
        white = (block[1:] - block[:-1]) @ matrices[0]  # a wrap only adds a candidate
        white -= block[:-1] @ matrices[1]
        white -= log.actions[start : start + count] @ matrices[2]
        white -= shifts[:count]
        usual = np.einsum("ij,ij->i", white, white) <= (2 * ordinary) ** 2
        found.append(start + np.flatnonzero(~usual))
    rows = np.concatenate(found)
    rows = rows[~log.ends[rows]]
    sizes = np.linalg.norm(stick.misses(rows) @ whitening, axis=1)
    return rows[sizes > 2 * ordinary], sizes[sizes > 2 * ordinary] / max(wild, 3 * ordinary, 1e-30)


def _are_kicked(stick: _Yardstick, rows: np.ndarray, able: np.ndarray) -> bool:
    """Whether most of the jumps follow a kick of the actions, and all go the way that it says."""
    signs = prompts(stick.log, rows)
    ways = np.sign(np.nan_to_num(stick.steps(rows)[signs != 0][:, able])) * signs[signs != 0, None]
    return bool(
        2 * len(ways) >= len(rows)
        and (np.abs(ways.sum(axis=0)) >= 0.8 * np.abs(ways).sum(axis=0)).all()
    )


def _follow_the_actions(stick: _Yardstick, rows: np.ndarray, able: np.ndarray) -> bool:
    """Whether the jumps are the answer to steps of the actions, at once or a few rows later."""
    actions, steps = stick.log.actions, np.nan_to_num(stick.steps(rows)[:, able])
    if len(rows) < 2 * actions.shape[1] + 2 or actions.shape[1] == 0:
        return False
    for delay in range(-1, 6):
        now, before = (actions.take(rows - delay - n, 0, mode="clip") for n in (0, 1))
        changes = np.nan_to_num(now - before)
        weights, shift = least_squares(changes, steps)
        left = (steps - changes @ weights - shift).var(axis=0)
        # Equal changes, as of a square wave, explain only jumps that are equal too.
        allowed = np.maximum(
            0.1 * steps.var(axis=0), 0.01 * steps.mean(axis=0) ** 2 * changes.any()
        )
        if (left < allowed).mean() >= 0.5:
            return True
    return False


def _at_the_time_limit(log: Log) -> np.ndarray:
    """The rows that would cut a long episode into whole ones of the usual length."""
    bounds = log.bounds
    lengths, counts = np.unique(np.diff(bounds), return_counts=True)
    usual, rows = lengths[np.argmax(counts)], [np.empty(0, int)]
    if usual >= 5 and counts.max() >= max(3, 0.3 * counts.sum()):
        for episode in np.flatnonzero(np.diff(bounds) % usual == 0):
            rows.append(np.arange(bounds[episode] + usual, bounds[episode + 1], usual) - 1)
    return np.concatenate(rows)


def _cut_at_lone_jumps(stick: _Yardstick, motion: Motion) -> Log:
    """A smooth column that leaps for good, while no other takes notice: a sensor set to zero."""
    log = stick.log
    limits = np.where(motion.travels, np.maximum(10 * motion.extreme, motion.reach), np.inf)
    leaps, columns = steps_above(log, limits, stick.geometry)
    for column in np.unique(columns):
        rows = leaps[columns == column]
        rows = rows[(stick.jumps(rows)[:, column] > limits[column] / 2) & ~log.ends[rows]]
        # A reading that is constant on one side has been switched on or off, as by a grasp.
        sides = log.states[
            np.clip(rows[:, None] + [[[-5, -2, 0]], [[1, 3, 6]]], 0, len(log.ends) - 1), column
        ]
        rows = rows[(np.ptp(sides, axis=2) != 0).all(axis=0)]
        rows = rows[prompts(log, rows) == 0]
        if len(rows) and not felt_elsewhere(stick.log, stick.geometry, rows, rows + 1, column):
            name = log.column_names[column]
            log = log.cut_after(rows).noting(
                f"Ended the episode at {counted(len(rows), 'jump')} of {name} that no other "
                "column answers; --jumps keep overrules",
                rows + 1,
                name,
            )
    return log
