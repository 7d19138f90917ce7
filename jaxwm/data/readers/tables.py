"""From the tables of one or more files to one log, by the names of their columns."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxwm.data.columns import (
    NONE,
    Columns,
    IfPresent,
    bare_name,
    described,
    folded,
    listing,
    matches,
    name_and_unit,
    select,
)
from jaxwm.data.layouts import END_FLAGS, flagged_ends
from jaxwm.data.log import Finding, Log, Run, counted, narrowed
from jaxwm.data.readers.base import MAX_WIDTH, Cells, Request, Table
from jaxwm.data.schema import Names
from jaxwm.errors import InputError

_TIME = re.compile(
    r"[%_]*((date|elapsed)?[ _]?time(s|[ _]?stamps?)?|stamp|elapsed|zeit)([ _](s|sec|ms|us|ns))?"
)
_COUNTER = re.compile(r"t([ _](s|sec|ms|us|ns))?|seconds|millis|micros|step|time_?step|frame")
_EPISODE = re.compile(
    r"(episode|ep|run|trial|traj|trajectory|demo)([ _]?(id|idx|index|no|number))?"
)


def names_in(table: Table, columns: Columns) -> Names:
    """The columns of `table` that have each role: as given, as its format says, or as is customary.

    Raises:
        InputError: if the states are not named, or a name matches nothing.
    """
    headers, where, usual = table.headers, table.where, table.usual
    if (states := columns.states or usual.states) is None:
        others = f". Not usable as columns: {listing(table.unusable, 20)}" if table.unusable else ""
        raise InputError(
            f"{where}: say which columns to predict and which drive them, with --states NAME... "
            f"and --actions NAME... It holds: {described(headers) or 'no columns'}{others}"
        )
    single: dict[str, str | None] = {}
    for role in ("time", "episode"):
        if (name := getattr(columns, role) or getattr(usual, role)) is not None:
            found = select([name], headers, where, role)
            if len(found) > 1:
                raise InputError(f"{where}: --{role} needs one column, not {listing(found)}")
            single[role] = next(iter(found), None)
    taken = {name for name in single.values() if name is not None}
    actions = (usual.actions or ()) if columns.actions is None else columns.actions
    exact = {name for name in states if name in headers}
    chosen_actions = select(actions, headers, where, "actions", taken | exact)
    taken |= {*chosen_actions}
    for role, patterns in (("time", (_TIME, _COUNTER)), ("episode", (_EPISODE,))):
        free = [
            h
            for h, under in headers.items()
            if under == (h,) and h not in taken | exact and h != "T"
        ]
        customary = (h for p in patterns for h in free if p.fullmatch(bare_name(h)))
        if (name := single.setdefault(role, next(customary, None))) is not None:
            taken.add(name)
    chosen_states = select(states, headers, where, "states", taken)
    if not chosen_states:
        raise InputError("--states needs at least one column")
    if len(chosen_states) + len(chosen_actions) > MAX_WIDTH:
        raise InputError(
            f"{where}: the states and actions exceed the limit of {MAX_WIDTH:,} columns"
        )
    if both := [name for name in chosen_states if name in chosen_actions]:
        raise InputError(f"{both[0]!r} cannot be both a state and an action")
    return Names(chosen_states, chosen_actions, single["time"], single["episode"])


def log_of(tables: Sequence[Table], columns: Columns) -> Log:
    """The named columns of all `tables`, with a run for each file and each episode label in it."""
    wanted = columns.states or ()
    related = [t for t in tables if any(matches(name, t.headers) for name in wanted)] or list(
        tables
    )
    findings = []
    if others := [table.where for table in tables if table not in related]:
        findings.append(Finding(f"Left out {listing(others, 3)}, with none of the states"))
    names = names_in(related[0], columns)
    _check_units(related, names)
    states, actions, lengths, parts = [], [], [], []
    for table in related:
        own = _names_like(names, table, columns)
        flags = [
            h for h in table.headers if folded(h) in END_FLAGS and h not in own.states + own.actions
        ]
        label = None if own.episode in flags else own.episode
        cells = table.read(Request((*own.states, *own.actions, *flags), own.time, label))
        sizes = [len(block[own.states[0]]) for block in cells.blocks]
        if sum(sizes):
            parts.append(_marks(cells, table.where, own.time, label, flags, sum(sizes)))
            states += [[block[name] for name in own.states] for block in cells.blocks]
            actions += [[block[name] for name in own.actions] for block in cells.blocks]
            lengths += sizes
        cells.blocks.clear()
    if not parts:
        raise InputError(f"{related[0].where} holds no rows of numbers")
    log = _joined(parts, narrowed(states, lengths), narrowed(actions, lengths))
    log = replace(log, names=names, findings=tuple(findings))
    return _with_guesses_checked(_grouped(log), columns, related[0].usual)


def _names_like(names: Names, table: Table, columns: Columns) -> Names:
    """The same columns in another file, whose headers may be spelled or ordered otherwise."""

    def own(name: str, role: str) -> str:
        return select([name], table.headers, table.where, role)[0]

    episode = None
    if names.episode is not None:
        required = columns.episode and not isinstance(columns.episode, IfPresent)
        name = names.episode if required else IfPresent(names.episode)
        episode = next(iter(select([name], table.headers, table.where, "episode")), None)
    return Names(
        tuple(own(name, "states") for name in names.states),
        tuple(own(name, "actions") for name in names.actions),
        names.time and own(names.time, "time"),
        episode,
    )


def _check_units(tables: Sequence[Table], names: Names) -> None:
    """Refuse files that give one column in different units."""
    used = {bare_name(name) for name in (*names.states, *names.actions, names.time or "")}
    seen: dict[str, tuple[set[str], str]] = {}
    for table in tables:
        units: dict[str, set[str]] = {}
        for name, unit in map(name_and_unit, table.headers):
            if unit and folded(name) in used:
                units.setdefault(folded(name), set()).add(unit)
        for name, own in units.items():
            known, where = seen.setdefault(name, (own, table.where))
            if not known & own:
                raise InputError(
                    f"{table.where} gives {name!r} in {listing(own)}, and {where} in "
                    f"{listing(known)}; convert one of them"
                )


def _marks(
    cells: Cells, where: str, time: str | None, label: str | None, flags: Sequence[str], count: int
) -> tuple[Log, list[np.ndarray]]:
    """One file's times and runs, as a log without columns, and its columns of end flags."""

    def whole(name: str) -> np.ndarray:
        return np.concatenate([block[name] for block in cells.blocks])

    ends, run_of = np.zeros(count, bool), np.zeros(count, np.int32)
    runs: tuple[Run, ...] = (Run(where),)
    if label is not None:
        run_of, labels = _runs(whole(label))
        runs = tuple(Run(where, each) for each in labels)
    ends[[row - 1 for row in cells.restarts]] = ends[-1] = True
    rows = np.arange(count, dtype=np.int32) if cells.rows is None else cells.rows
    times = None if time is None else whole(time).astype(float, copy=False)
    nothing = np.empty((count, 0), np.float32)
    log = Log(nothing, nothing, ends, rows, run_of, runs, times, cells.dated)
    return log, [whole(name) == 1 for name in flags]


def _runs(labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's run [N], and each run's label. An empty cell continues the run above it."""
    known = np.flatnonzero(np.not_equal(labels, None) & (labels == labels))  # type: ignore[call-overload]
    if len(known) == 0:
        return np.zeros(len(labels), np.int32), [""]
    firsts = known[np.append(True, labels[known[1:]] != labels[known[:-1]])]
    texts = [
        f"{each:.15g}" if isinstance(each, float) else str(each) for each in labels[firsts].tolist()
    ]
    lengths = np.diff(np.append(0, firsts[1:]), append=len(labels))
    if np.median(lengths) > 1:
        return np.repeat(np.arange(len(texts), dtype=np.int32), lengths), texts
    numbers = {text: index for index, text in enumerate(dict.fromkeys(texts))}  # runs take turns
    return np.repeat(np.array([numbers[text] for text in texts], np.int32), lengths), list(numbers)


def _joined(
    parts: Sequence[tuple[Log, list[np.ndarray]]], states: np.ndarray, actions: np.ndarray
) -> Log:
    logs, first, runs = [log for log, _ in parts], 0, 0
    for log, flags in parts:
        for flagged in flags:
            log.ends[flagged_ends(flagged, states[first : first + len(flagged)])] = True
        log.run_of[:] += runs
        first, runs = first + len(log.ends), runs + len(log.runs)

    def whole(field: str) -> np.ndarray:
        arrays = [getattr(log, field) for log in logs]
        return np.concatenate(arrays) if arrays[1:] else arrays[0]

    times = None if logs[0].times is None else whole("times")
    every_run = tuple(run for log in logs for run in log.runs)
    return Log(
        states,
        actions,
        whole("ends"),
        whole("rows"),
        whole("run_of"),
        every_run,
        times,
        logs[0].dated,
    )


def _grouped(log: Log) -> Log:
    """With each run's rows together, and an end after the last of them."""
    if (log.run_of[1:] < log.run_of[:-1]).any():
        order = np.argsort(log.run_of, kind="stable")
        log = replace(log.take(order), ends=log.ends[order])
    return log.cut_after(np.flatnonzero(np.diff(log.run_of, append=-1)))


def _with_guesses_checked(log: Log, columns: Columns, usual: Columns) -> Log:
    """Say which columns were taken by their name alone, and drop a clock that is none."""
    names = log.names
    assert names is not None
    if names.time and log.times is not None and not (columns.time or usual.time):
        steps = np.diff(log.times[:100_000])
        rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        named = _TIME.fullmatch(bare_name(names.time))
        if rising + falling and (named or rising > 3 * falling):
            log = log.noting(f"Took the column {names.time} for the time; --time {NONE} overrules")
        else:
            log = replace(log, times=None, names=replace(names, time=None))
    if names.episode and not (columns.episode or usual.episode):
        if len(log.runs) > len(log.ends) / 2:
            raise InputError(
                f"{log.where}: the column {names.episode!r} is named like an episode's label, but "
                f"changes in most rows; give --episode {NONE}, or name the right column"
            )
        runs = counted(len(log.runs), "run")
        log = log.noting(
            f"Took the column {names.episode} to mark {runs}; --episode {NONE} overrules"
        )
    if not names.actions and columns.actions is None:
        log = log.noting("No --actions were named, so the states are predicted from their own past")
    return log
