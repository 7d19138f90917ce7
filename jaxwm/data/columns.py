"""Which columns of a table are what, and how a name that a user gives finds its header."""

import difflib
import fnmatch
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from jaxwm.errors import InputError

ActsOn = Literal["next-row", "own-row"]
Jumps = Literal["mend", "keep"]
# Each header, with the columns under it: itself, or one for each entry of an array's rows.
Headers = Mapping[str, tuple[str, ...]]

NONE = "none"
_UNIT = re.compile(r"(.*?\S)\s*[\[(]\s*(?!\d+\s*[\])])([^\[\]()]*?)\s*[\])]")
_LISTED = 100


class IfPresent(str):
    """The name of a column that a file may lack, as a log of one run lacks an episode column."""


@dataclass(frozen=True)
class Columns:
    """How to read a log. What is left as None comes from the file's format, or from the data.

    A name is a header as it stands, or else a pattern such as `cmd_*`. Letter case and a unit in
    brackets may be left out. "none" says that there is no such column.

    Args:
        states: the columns to predict.
        actions: the columns that drive them.
        time: the time stamps, as numbers or dates.
        episode: a column whose value tells the runs in a file apart.
        angles: the states that wrap. `heading=400` gives the period too.
        quaternions: the four columns of each orientation.
        time_step: resample to this time between rows, in the time column's unit.
        acts_on: whether a row's action leads to the next row, or has led to its own.
        jumps: "keep" takes every jump for dynamics, and none for a reset or a glitch.
    """

    states: Sequence[str] | None = None
    actions: Sequence[str] | None = None
    time: str | None = None
    episode: str | None = None
    angles: Sequence[str] | None = None
    quaternions: Sequence[str] | None = None
    time_step: float | None = None
    acts_on: ActsOn | None = None
    jumps: Jumps = "mend"

    def __post_init__(self) -> None:
        for role in ("states", "actions", "angles", "quaternions"):
            if (given := getattr(self, role)) is not None:
                names = (given,) if isinstance(given, str) else tuple(map(str, given))
                object.__setattr__(self, role, names)
        if self.time_step is not None and not 0 < self.time_step < math.inf:
            raise InputError(f"the time step must be a positive number, not {self.time_step}")
        for name, choices in (("acts_on", (*get_args(ActsOn), None)), ("jumps", get_args(Jumps))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be {choices[0]!r} or {choices[1]!r}")


class ColumnChoices(TypedDict, total=False):
    """The fields of `Columns`, as keyword arguments."""

    states: Sequence[str] | None
    actions: Sequence[str] | None
    time: str | None
    episode: str | None
    angles: Sequence[str] | None
    quaternions: Sequence[str] | None
    time_step: float | None
    acts_on: ActsOn | None
    jumps: Jumps


def name_and_unit(header: str) -> tuple[str, str | None]:
    """`pos [mm]` -> (`pos`, `mm`). A number in brackets is an index, and no unit."""
    found = _UNIT.fullmatch(header.strip())
    return (found[1], found[2]) if found else (header.strip(), None)


def folded(name: str) -> str:
    """What two spellings of one name share."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def shown(text: object) -> str:
    """A user's text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def listing(names: Collection[str], most: int = _LISTED) -> str:
    """The first names, as text for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(shown(name)[:80] for name in list(names)[:most]) + rest


def described(headers: Headers) -> str:
    """The headers, with the width of those that are arrays."""
    return listing([h if len(c) == 1 else f"{h} ({len(c)} columns)" for h, c in headers.items()])


def matches(name: str, headers: Headers, taken: Collection[str] = ()) -> tuple[str, ...]:
    """The columns that `name` means, in the file's order. A pattern passes over those `taken`."""
    if name in headers:
        return headers[name]
    known = {column: (column,) for columns in headers.values() for column in columns} | {**headers}
    if name in known:
        return known[name]
    unit = name_and_unit(name)[1]
    alike = [h for h in known if folded(h) == folded(name)] or [
        header
        for header in known
        if bare_name(header) == bare_name(name)
        and len({unit, name_and_unit(header)[1]} - {None}) < 2
    ]
    if len(alike) > 1:
        raise InputError(f"{name!r} could be {listing(alike)}; give the header as it stands")
    if alike:
        return known[alike[0]]
    # Brackets are more often part of a header than a set of letters, so that reading comes first.
    for pattern in (name.replace("[", "[[]"), name):
        for spell, wanted in (
            (str, pattern),
            (folded, folded(pattern)),
            (bare_name, folded(pattern)),
        ):
            hits = [header for header in known if fnmatch.fnmatchcase(spell(header), wanted)]
            if found := tuple(dict.fromkeys(c for h in hits for c in known[h] if c not in taken)):
                return found
    return ()


def select(
    names: Sequence[str], headers: Headers, where: str, option: str, taken: Collection[str] = ()
) -> tuple[str, ...]:
    """The columns that `names` mean, in their order.

    Raises:
        InputError: if a name matches nothing. The message lists the headers of `where`.
    """
    if tuple(names) == (NONE,) and NONE not in headers:
        return ()
    chosen: list[str] = []
    for name in names:
        if not (found := matches(name, headers, taken)) and not isinstance(name, IfPresent):
            close = difflib.get_close_matches(name, headers, 1)
            hint = f" (is it {close[0]!r}?)" if close else ""
            hint += f"; --{option} {NONE} reads it without" if option == "time" else ""
            raise InputError(
                f"{where} has no column {name!r} for --{option}{hint}. "
                f"It holds: {described(headers)}"
            )
        chosen += found
    return tuple(dict.fromkeys(chosen))


def bare_name(header: str) -> str:
    """A header without its unit, for comparing."""
    return folded(name_and_unit(header)[0])
