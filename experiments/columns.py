"""The options that say which columns of a log are what, for every command that reads one."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Literal, cast

if TYPE_CHECKING:
    from jaxwm.data.columns import ColumnChoices


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    states: tuple[str, ...] = ()
    """The columns to predict: headers, or patterns such as 'pos_*'."""
    actions: tuple[str, ...] = ()
    """The columns that drive them, or none."""
    time: str | None = None
    """The time stamps, as numbers or dates, or none. Default: a column with a name like time."""
    episode: str | None = None
    """A column that tells the runs in a file apart, or none. Default: one named like episode."""
    angles: tuple[str, ...] = ()
    """The states that wrap, or none. NAME=360 gives the period. Default: found in the data."""
    quaternions: tuple[str, ...] = ()
    """The four columns of each orientation, or none. Default: found in the data."""
    time_step: float | None = None
    """Resample to this time between rows, in the time column's unit."""
    acts_on: Literal["next-row", "own-row"] | None = None
    """Whether a row's action leads to the next row or has led to its own. Default: found."""
    jumps: Literal["mend", "keep"] | None = None
    """keep: take every jump for dynamics. Default: mend glitches, and end episodes at resets."""

    def columns(self) -> ColumnChoices:
        """Those that were given, as keyword arguments for `load_files` and `load_log`."""
        given = {field.name: getattr(self, field.name) for field in fields(ColumnOptions)}
        return cast("ColumnChoices", {key: v for key, v in given.items() if v not in (None, ())})
