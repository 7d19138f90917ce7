"""What `jaxwm inspect` shows, in the terminal and on a page."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from experiments.reports.page import (
    Callout,
    Plot,
    Section,
    Table,
    plain_label,
    plot_grid,
    write_report,
)
from experiments.reports.terminal import Terminal
from jaxwm.data.columns import shown
from jaxwm.data.log import counted
from jaxwm.data.recording import Recording
from jaxwm.data.survey import ColumnSummary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_VERSION = 1
_MOST_PANELS, _MOST_ENDS, _POINTS, _CLOSE_ROWS = 16, 100, 1000, 200
_GUESSED = (
    "No --states were given, so the roles of the columns are a guess from their names. "
    "Move or drop names in the command until it is right."
)


def inspection(
    recording: Recording, columns: Sequence[ColumnSummary], command: str, guessed: bool
) -> dict[str, Any]:
    """The contents of report.json."""
    data, names = recording.episodes, recording.schema.names
    return {
        "version": REPORT_VERSION,
        "name": recording.name,
        "files": len({run.file for run in recording.runs}),
        "runs": len(set(recording.runs)),
        "episodes": data.episodes,
        "rows": len(data.states),
        "filled_rows": 0 if data.measured is None else int((~data.measured).sum()),
        "episode_steps": np.quantile(data.episode_steps, [0, 0.5, 1], method="lower").tolist(),
        "time": names and names.time,
        "time_step": recording.schema.time_step,
        "dated": recording.dated,
        "columns": [column._asdict() for column in columns],
        "findings": [
            {
                "text": finding.text,
                "places": [
                    {"file": run.file, "episode": run.label, "row": row, "column": column}
                    for run, row, column in finding.places
                ],
            }
            for finding in recording.findings
        ],
        "roles_guessed": guessed,
        "command": command,
    }


def publish(report: dict[str, Any], recording: Recording, out: Path, terminal: Terminal) -> None:
    """Print the report, and write report.json and report.html."""
    summary, notes = _summary(report), recording.notes or ("Nothing is suspect.",)
    columns = Table(
        "Columns",
        ("column", "role", "lowest", "highest", "kind"),
        [
            (shown(c["name"]), c["role"], *_limits(c["low"], c["high"]), c["kind"])
            for c in report["columns"]
        ],
    )
    places = [
        (str(number), shown(place.run), str(place.row), shown(place.column or ""))
        for number, finding in enumerate(recording.findings, 1)
        for place in finding.places
    ]
    found: list[str | Table] = [
        f"{number}. {note}" for number, note in enumerate(recording.notes, 1)
    ]
    if places:
        found.append(Table("The first places of each", ("note", "file", "row", "column"), places))
    guess = [Callout(_GUESSED)] * report["roles_guessed"]
    caption = (
        "The data after mending: all episodes end to end, and a close-up. Grey lines part the "
        "episodes, red triangles point at the places listed above, and orange rows were filled in."
    )
    if len(report["columns"]) > _MOST_PANELS:
        caption += f" {_MOST_PANELS} columns are drawn, those with a note first."
    sections = [
        Section("What was read", [summary, columns]),
        Section("What was found and mended", found or list(notes)),
        Section("The data", [caption, Plot.of(figure_of(recording), "Each column over all rows")]),
        Section("Train on it", [*guess, report["command"]]),
    ]
    written = write_report(out, report, f"How jaxwm reads {shown(report['name'])}", sections)
    terminal.say(summary)
    terminal.table(columns.title, columns.header, columns.rows)
    terminal.say("\n".join([*notes, "", written, "", *(each.text for each in guess)]))
    terminal.say(f"To train:\n  {report['command']}")


def figure_of(recording: Recording) -> "Figure":
    """For each column, all of its rows and a close-up."""
    data, names, marks = recording.episodes, recording.column_names, _marks(recording)
    drawn = sorted(sorted(range(len(names)), key=lambda i: names[i] not in marks)[:_MOST_PANELS])
    figure, axes = plot_grid(len(drawn), 2, height=1.4, width_ratios=(3, 2))
    count, size = len(data.states), data.sizes[0]
    edges = np.arange(0, count, count // _POINTS + 1)
    for (whole, close), index in zip(axes, drawn, strict=True):
        values = data.states[:, index] if index < size else data.actions[:, index - size]
        colour, role = ("C0", "") if index < size else ("C2", " (action)")
        marked = marks.get(names[index], []) + marks.get(None, [])
        # The least and the most of each stretch, so that no spike is lost between two points.
        envelope = np.stack([pick.reduceat(values, edges) for pick in (np.minimum, np.maximum)], 1)
        whole.plot(edges.repeat(2), envelope.ravel(), lw=0.7, color=colour)
        whole.set_title(plain_label(shown(names[index])[:60] + role), loc="left", fontsize=10)
        first = max(0, min((marked or [0])[0] - _CLOSE_ROWS // 2, count - _CLOSE_ROWS))
        rows = np.arange(first, min(count, first + _CLOSE_ROWS))
        close.plot(rows, values[rows], lw=0.9, color=colour)
        if data.measured is not None:
            filled = rows[~data.measured[rows]]
            close.plot(filled, values[filled], "o", color="C1", markersize=3)
        for axis, (left, right) in ((whole, (0, count - 1)), (close, rows[[0, -1]])):
            along = axis.get_xaxis_transform()
            ends = data.bounds[(left < data.bounds) & (data.bounds <= right)] - 0.5
            if len(ends) <= _MOST_ENDS:
                axis.vlines(ends, 0, 1, transform=along, color="0.8", lw=0.6, zorder=0)
            axis.plot(marked, [0.94] * len(marked), "v", color="C3", markersize=4, transform=along)
            axis.set_xlim(left, right)
            axis.locator_params(nbins=4)
    for axis in axes[-1]:
        axis.set_xlabel("row, counted over all episodes")
    return figure


def _marks(recording: Recording) -> dict[str | None, list[int]]:
    """The rows that the findings point at, under their column's name, or None for whole rows."""
    bounds, names = recording.episodes.bounds, set(recording.column_names)
    spans: dict[object, tuple[int, int]] = {}
    for episode, run in enumerate(recording.runs):
        spans[run] = spans.get(run, (bounds[episode],))[0], bounds[episode + 1]
    marks: dict[str | None, list[int]] = {}
    for place in (place for finding in recording.findings for place in finding.places):
        if place.run in spans:
            first, stop = spans[place.run]
            row = first + np.argmin(np.abs(recording.rows[first:stop] - place.row))
            marks.setdefault(place.column if place.column in names else None, []).append(int(row))
    return marks


def _summary(report: dict[str, Any]) -> str:
    shortest, median, longest = report["episode_steps"]
    steps = f"{shortest:,} to {longest:,} steps (median {median:,})"
    text = (
        f"{shown(report['name'])}: {counted(report['rows'], 'row')} in "
        f"{counted(report['runs'], 'run')} from {counted(report['files'], 'file')}. That makes "
        f"{counted(report['episodes'], 'episode')} of "
        f"{counted(longest, 'step') if shortest == longest else steps}."
    )
    if (step := report["time_step"]) is None:
        return f"{text} There are no time stamps, so each row is taken for one step."
    rate = (
        f" seconds ({1 / step:.4g} Hz)"
        if report["dated"]
        else f" ({1 / step:.4g} Hz if that is seconds)"
    )
    return f"{text} A step of {shown(report['time'])} is {step:g}{rate}."


def _limits(low: float, high: float) -> tuple[str, str]:
    """With the digits that it takes to tell them apart."""
    far = max(abs(low), abs(high)) / (high - low) if high > low else 1
    digits = 4 + max(0, int(math.log10(far)))
    return f"{low:.{digits}g}", f"{high:.{digits}g}"
