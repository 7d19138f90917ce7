"""A first look at a log: which columns might be what, and what each one holds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jaxwm.data.columns import Columns, folded, name_and_unit
from jaxwm.data.layouts import END_FLAGS
from jaxwm.data.motion import few_valued
from jaxwm.data.readers import open_tables
from jaxwm.data.readers.tables import names_in
from jaxwm.data.recording import Recording

COUNTER, CONSTANT = "a counter", "constant"
_ACTION = re.compile(
    r"(^|[^a-z])(act|actions?|cmd|commands?|ctrl|controls?|inputs?|pwm|setpoint|throttle|tau_con|u)"
    r"($|[^a-z])"
)


class ColumnSummary(NamedTuple):
    name: str
    role: str  # "state" or "action"
    low: float
    high: float
    kind: str


def guessed_columns(paths: Sequence[Path], columns: Columns) -> Columns | None:
    """`columns` with every column of numbers as a state or, by its name, as an action.

    None if there is nothing to guess, since the states are given or the format names them.
    """
    table = open_tables(paths)[0][0]
    if columns.states or table.usual.states or table.layout:
        return None
    usable = [h for h in table.headers if h not in table.wordy and folded(h) not in END_FLAGS]
    usable = [header for header in usable if "stamp" not in folded(header)]
    if not usable:
        return None
    actions = columns.actions
    if actions is None:
        spaced = {h: re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name_and_unit(h)[0]) for h in usable}
        actions = [header for header in usable if _ACTION.search(folded(spaced[header]))]
        actions = actions if len(actions) < len(usable) else []
    # A pattern passes over the columns that have another role.
    free = names_in(table, replace(columns, states=["*"], actions=actions)).states
    states = [header for header in usable if set(table.headers[header]) <= set(free)]
    return replace(columns, states=states, actions=actions)


def summaries(recording: Recording) -> list[ColumnSummary]:
    """The range and the kind of each state, and then of each action."""
    data, geometry, found = recording.episodes, recording.schema.geometry, []
    known = {angle.column: f"an angle, period {angle.period:.6g}" for angle in geometry.angles}
    known |= {column: "part of a quaternion" for four in geometry.quaternions for column in four}
    starts = data.window_starts(1)
    starts, names = starts[:: len(starts) // 20_000 + 1], iter(recording.column_names)
    for role, values, limits in (
        ("state", data.states, data.state_range),
        ("action", data.actions, data.action_range),
    ):
        sample, few = values[starts].astype(float), few_valued(values)
        steps = values[starts + 1] - sample
        for column, (low, high) in enumerate(limits.T.tolist()):
            step = steps[:, column]
            if role == "state" and column in known:
                kind = known[column]
            elif low == high:
                kind = CONSTANT
            elif few[column]:
                kind = "a few values"
            elif step.min() > 0 and step.std() < 0.5 * step.mean():
                kind = COUNTER
            elif step.var() > 1.8 * sample[:, column].var():
                kind = "noise" if role == "state" else "new in every row"
            else:
                kind = "continuous"
            found.append(ColumnSummary(next(names), role, low, high, kind))
    return found
