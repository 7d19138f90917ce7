"""Rows as they were read, with where each came from. Checks and splits all start from here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jaxwm.backend.memory import shareable, shareable_copy
from jaxwm.data.columns import shown
from jaxwm.data.schema import Names
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

BLOCK_ROWS = 8192  # long passes go block by block, which stays in the processor's cache
SAMPLE_ROWS = 20_000
_PLACES = 20
# A column this many spreads from zero would keep under five digits of its spread in float32.
_FAR = 256

Blocks = list[np.ndarray] | list[list[np.ndarray]]  # successive rows, each as columns [D][n]


class Run(NamedTuple):
    """A file, or one labelled part of a file."""

    file: str
    label: str | None = None

    def __str__(self) -> str:
        return self.file if self.label is None else f"{self.file}, episode {self.label}"


class Place(NamedTuple):
    run: Run
    row: int  # as a spreadsheet counts them in a text file, and from 0 in any other
    column: str | None = None

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {self.column}"
        return shown(f"{self.run}, row {self.row}{column}")


class Finding(NamedTuple):
    """Something that was mended, assumed or found, and its first few places."""

    text: str
    places: tuple[Place, ...] = ()

    def __str__(self) -> str:
        return shown(self.text) + (f" (first at {self.places[0]})." if self.places else ".")


@dataclass(frozen=True, eq=False)
class Log:
    """Rows in the user's units. A value that is missing is NaN."""

    states: np.ndarray  # [N, S]
    actions: np.ndarray  # [N, A]
    ends: np.ndarray  # [N] whether a row is the last of its episode
    rows: np.ndarray  # [N] each row's number in its file
    run_of: np.ndarray  # [N] index into `runs`
    runs: tuple[Run, ...]
    times: np.ndarray | None = None  # [N] float64
    dated: bool = False  # whether the times are seconds since 1970, read from dates
    names: Names | None = None
    measured: np.ndarray | None = None  # [N] False where something was filled in
    findings: tuple[Finding, ...] = ()

    @property
    def bounds(self) -> np.ndarray:
        """[E + 1]; episode e is rows bounds[e] to bounds[e + 1] - 1."""
        return np.append(0, np.flatnonzero(self.ends) + 1)

    @property
    def where(self) -> str:
        """The files, for a message."""
        others = len({run.file for run in self.runs}) - 1
        return shown(self.runs[0].file) + (f" and {counted(others, 'other file')}" * bool(others))

    @property
    def column_names(self) -> tuple[str, ...]:
        """Of the states and then the actions."""
        return column_names(self.names, (self.states.shape[1], self.actions.shape[1]))

    def place(self, row: int, column: str | None = None) -> Place:
        return Place(self.runs[self.run_of[row]], int(self.rows[row]), column)

    def noting(
        self, text: str, rows: Sequence[int] | np.ndarray = (), column: str | None = None
    ) -> "Log":
        """With one more finding, at those rows."""
        places = tuple(self.place(row, column) for row in rows[:_PLACES])
        return replace(self, findings=(*self.findings, Finding(text, places)))

    def cut_after(self, rows: np.ndarray) -> "Log":
        ends = self.ends.copy()
        ends[rows] = True
        return replace(self, ends=ends)

    def take(self, index: np.ndarray) -> "Log":
        """Those rows [n], in that order. Neighbours from different episodes get an end between."""
        episodes = (np.cumsum(self.ends, dtype=np.int32) - self.ends)[index]
        return replace(
            self,
            states=rows_at(self.states, index),
            actions=rows_at(self.actions, index),
            ends=np.append(episodes[1:] != episodes[:-1], True),
            rows=self.rows[index],
            run_of=self.run_of[index],
            times=None if self.times is None else self.times[index],
            measured=None if self.measured is None else self.measured[index],
        )

    def trajectories(self) -> Trajectories:
        """The rows as they stand, sharing their memory.

        Raises:
            InputError: if a value that is used is not finite, or there is no transition.
        """
        if self.ends.all():
            raise InputError(f"{self.where} has no transitions: no episode is longer than one row")
        # Layouts differ in the unused last action of an episode. A used one keeps the range as is.
        self.actions[self.ends] = self.actions[np.argmin(self.ends)]
        for key, values in (("observations", self.states), ("actions", self.actions)):
            if len(bad := incomplete(values)):
                place, column = self.place(bad[0]), np.argmin(np.isfinite(values[bad[0]]))
                raise InputError(
                    f"{place.run}: '{key}' is not finite at row {place.row}, column {column}"
                )
        return Trajectories(self.states, self.actions, self.bounds, self.measured)


def column_names(names: Names | None, sizes: tuple[int, int]) -> tuple[str, ...]:
    """The headers of the states and then the actions or, without any, `observations[0]` and on."""
    if names:
        return names.states + names.actions
    arrays = zip(("observations", "actions"), sizes, strict=True)
    return tuple(f"{key}[{index}]" for key, size in arrays for index in range(size))


def joined(logs: Sequence[Log]) -> Log:
    """Logs with the same columns, one after another."""
    first = logs[0]
    if len(logs) == 1:
        return first
    for log in logs:
        widths = [(each.states.shape[1], each.actions.shape[1]) for each in (log, first)]
        if widths[0] != widths[1]:
            raise InputError(f"{log.runs[0]} has widths {widths[0]}, and the first {widths[1]}")
    earlier = np.cumsum([0, *(len(log.runs) for log in logs)], dtype=np.int32)
    return Log(
        narrowed([log.states.T for log in logs]),
        narrowed([log.actions.T for log in logs]),
        np.concatenate([log.ends for log in logs]),
        np.concatenate([log.rows for log in logs]),
        np.concatenate([log.run_of + shift for log, shift in zip(logs, earlier, strict=False)]),
        tuple(run for log in logs for run in log.runs),
        findings=tuple(finding for log in logs for finding in log.findings),
    )


def narrowed(blocks: Blocks, lengths: Sequence[int] = ()) -> np.ndarray:
    """Blocks of columns [D][n] -> new rows [N, D]: float32, unless a column lies far from zero.

    `blocks` is emptied on the way, so that a large table is never in memory twice.
    """
    lengths = lengths or [np.shape(block)[1] for block in blocks]
    shape = sum(lengths), len(blocks[0])
    wide = any(
        column.dtype.itemsize > 4 or column.dtype.kind in "iu"
        for block in blocks
        for column in block
    )
    rows = np.empty(shape) if wide and _far_from_zero(blocks, shape[0]) else shareable(shape)
    with np.errstate(over="ignore"):
        for first, length in zip(np.cumsum([0, *lengths]), lengths, strict=False):
            block, target = blocks.pop(0), rows[first : first + length]
            if isinstance(block, np.ndarray):
                target[:] = block.T
                continue
            for start in range(0, length * bool(block), BLOCK_ROWS):
                part = slice(start, start + BLOCK_ROWS)
                target[part] = np.array([column[part] for column in block], rows.dtype).T
    return rows


def _far_from_zero(blocks: Blocks, rows: int) -> bool:
    stride = rows // 2000 + 1
    picks = [np.array([column[::stride] for column in block], float) for block in blocks]
    return any(map(is_far_from_zero, np.concatenate(picks, axis=1)))


def is_far_from_zero(sample: np.ndarray) -> bool:
    """Whether float32 would lose much of how the values [n] of a column differ."""
    values = np.sort(sample[np.abs(sample) < np.finfo(np.float32).max])
    if not (values != values.astype(np.float32)).any():
        return False
    low, high = values[len(values) // 50], values[-1 - len(values) // 50]
    return bool(_FAR * (high - low) < abs(low + high) and values[0] < values[-1])


def rows_at(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`values[index]`, in memory that devices can share."""
    shape = len(index), values.shape[1]
    out = shareable(shape) if values.dtype == np.float32 else np.empty(shape, values.dtype)
    return np.take(values, index, axis=0, out=out, mode="clip")


def rows_joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of all `parts`, in memory that devices can share."""
    return (
        shareable_copy(parts)
        if np.result_type(*{p.dtype for p in parts}) == np.float32
        else np.concatenate(parts)
    )


def incomplete(values: np.ndarray) -> np.ndarray:
    """The rows of `values` [N, D] in which something is not finite."""
    found = [np.empty(0, int)]
    for start in range(0, len(values), BLOCK_ROWS):
        finite = np.isfinite(values[start : start + BLOCK_ROWS])
        if not finite.all():
            found.append(start + np.unique(np.flatnonzero(~finite) // values.shape[1]))
    return np.concatenate(found)


def stretches(rows: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows -> the first and the last of each unbroken stretch within an episode."""
    if len(rows) == 0:
        return rows, rows
    breaks = (np.diff(rows) > 1) | ends[rows[:-1]]
    return rows[np.append(True, breaks)], rows[np.append(breaks, True)]


def windows_sample(ends: np.ndarray, steps: int, most: int = SAMPLE_ROWS) -> np.ndarray:
    """Rows that `steps` more rows of the same episode follow: all, or a seeded draw of them."""
    count, last = len(ends), np.flatnonzero(ends)
    rows = (
        np.arange(count) if count <= most else np.random.default_rng(0).integers(count, size=most)
    )
    rows.sort()
    return rows[last[np.searchsorted(last, rows)] >= rows + steps]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
