"""From a log as it was read to episodes that can be trusted: every check, once and in order."""

from dataclasses import dataclass, replace

import numpy as np

from jaxwm.data import clock, gaps, glitches, resets, streams, timing
from jaxwm.data.columns import Columns
from jaxwm.data.dataset import Source
from jaxwm.data.log import Finding, Log, Run, column_names, counted, incomplete
from jaxwm.data.motion import Motion
from jaxwm.data.rotations import with_geometry
from jaxwm.data.schema import Field, Geometry, Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError


@dataclass(frozen=True, eq=False)
class Recording:
    """A whole log, mended and with no split."""

    name: str
    source: Source
    schema: Schema
    episodes: Trajectories
    runs: tuple[Run, ...]  # the file, and the label in it, that each episode is from
    rows: np.ndarray  # [N] each row's number in its file; a filled row has that of the one before
    times: np.ndarray | None = None  # [N] float64, in the time column's unit
    dated: bool = False  # whether the times were dates, and so are seconds since 1970
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, log: Log, name: str, source: Source, schema: Schema) -> "Recording":
        episodes = log.trajectories()
        schema.check(episodes.sizes, log.where)
        runs = tuple(log.runs[run] for run in log.run_of[episodes.bounds[:-1]])
        return cls(
            name, source, schema, episodes, runs, log.rows, log.times, log.dated, log.findings
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """What was mended or found, a line each."""
        return tuple(map(str, self.findings))

    @property
    def column_names(self) -> tuple[str, ...]:
        """Of the states and then the actions."""
        return column_names(self.schema.names, self.schema.sizes)

    @property
    def labels(self) -> tuple[str, ...]:
        """Each episode's file and label, as text."""
        return tuple(map(str, self.runs))

    @property
    def stamps(self) -> np.ndarray:
        """[N] for writing out: the times as numbers or dates or, without any, the rows' numbers."""
        if self.times is None:
            return self.rows
        return np.rint(self.times * 1e6).astype("datetime64[us]") if self.dated else self.times


def mended(
    log: Log, columns: Columns, geometry: Geometry | None = None, open_ended: bool = False
) -> tuple[Log, Schema]:
    """A log whose every step is one time step of the system, and what its columns are.

    The arrays of `log` are reused. `geometry` is found from the data unless it is given. With
    `open_ended`, an episode may go on with actions alone.

    Raises:
        InputError: where the log is ambiguous, or too little of it can be used.
    """
    # Missing values run through all of the arithmetic below.
    with np.errstate(invalid="ignore", over="ignore"):
        judge_jumps, step, ticks = columns.jumps == "mend", None, None
        log = gaps.noting_missing(streams.merged(log), open_ended)
        if log.times is not None:
            log = clock.in_order(log)
        elif columns.time_step is not None:
            raise InputError(f"{log.where}: a time step needs time stamps; name them with --time")
        if judge_jumps:
            log = glitches.without_strays(log)
        if geometry is None:
            log, geometry = with_geometry(log, columns)
        if judge_jumps:
            resets.check_not_interleaved(log, geometry)
            motion = Motion.of(log, geometry)
            log = glitches.without_spikes(log, geometry, motion)
        if log.times is not None:
            pace = clock.pace_of(log, geometry, columns.time_step)
            step, ticks = pace.step, pace.ticks
        if judge_jumps:
            log = _with_true_ends(log, geometry, motion, ticks)
        if ticks is not None:
            log = gaps.with_lost_rows(log, ticks)
        if open_ended and len(planned := gaps.open_ends(log)):
            log = gaps.with_states_held(log, planned)
        log = gaps.filled(log, geometry)

        own_row = columns.acts_on == "own-row"
        if columns.acts_on is None and (own_row := timing.acts_on_own_row(log, geometry)):
            log = log.noting(
                "Each row holds the action that led to it, so the actions were moved a row "
                "earlier; --acts-on next-row overrules"
            )
        if own_row:
            log = timing.with_actions_a_row_earlier(log)
        if step is not None and pace.resampled.any():
            log = gaps.resampled(log, geometry, pace)
    log = _without_lone_rows(log)
    fields = [Field(name, 1) for name in log.names.states] if log.names else []
    schema = Schema(
        tuple(fields) or (Field("state", log.states.shape[1]),),
        log.actions.shape[1],
        geometry=geometry,
        names=log.names,
        time_step=step,
        acts_on_own_row=own_row,
    )
    return log, schema


def _with_true_ends(log: Log, geometry: Geometry, motion: Motion, ticks: np.ndarray | None) -> Log:
    """Resets are sought among the complete rows, so that none can hide in a gap."""
    broken = incomplete(log.states)
    if not 0 < len(broken) < len(log.ends) / 2:
        return resets.with_true_ends(log, geometry, motion, ticks)
    kept = np.delete(np.arange(len(log.ends)), broken)
    elapsed = kept if ticks is None else (np.cumsum(ticks) - ticks)[kept]
    complete = log.take(kept)
    found = resets.with_true_ends(
        complete, geometry, motion, np.diff(elapsed, append=elapsed[-1] + 1)
    )
    ends, changed = log.ends.copy(), found.ends != complete.ends
    ends[kept[changed]], ends[-1] = found.ends[changed], True
    return replace(log, ends=ends, findings=found.findings)


def _without_lone_rows(log: Log) -> Log:
    bounds = log.bounds
    lone = bounds[:-1][np.diff(bounds) == 1]
    if len(lone) in (0, len(log.ends)):
        return log
    log = log.noting(f"Left out {counted(len(lone), 'row')} with no neighbour in time", lone)
    return log.take(np.delete(np.arange(len(log.ends)), lone))
