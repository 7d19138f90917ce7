"""Names and meanings for the columns of a state. Nothing is ever guessed from a width."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, get_args

from jaxwm.errors import InputError

# angles: radians. heading: cosine and sine. quaternion: w, x, y, z.
Kind = Literal["plain", "position", "angles", "heading", "quaternion"]
_SIZES = {"heading": 2, "quaternion": 4}


@dataclass(frozen=True)
class Field:
    """Neighbouring columns that mean one thing.

    Raises:
        InputError: if the kind is unknown, or the size does not suit it.
    """

    name: str
    size: int
    kind: Kind = "plain"
    millimetres: float = 1000.0  # in one stored unit of a position

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            kinds = ", ".join(get_args(Kind))
            raise InputError(
                f"field {self.name!r}: unknown kind {self.kind!r}; choose from {kinds}"
            )
        if self.size < 1 or self.size != _SIZES.get(self.kind, self.size):
            raise InputError(f"field {self.name!r}: a {self.kind} cannot have {self.size} columns")
        if not 0 < self.millimetres < math.inf:
            raise InputError(f"field {self.name!r}: millimetres must be a positive number")


@dataclass(frozen=True)
class Offset:
    """The difference of two position fields, which decides what happens when it is small."""

    of: str
    origin: str
    scale: float  # a distance that matters, in stored units


@dataclass(frozen=True)
class Angle:
    """A column that wraps: its values lie from `low` to `low + period`, in its own unit."""

    column: int
    period: float
    low: float

    def __post_init__(self) -> None:
        if not (0 < self.period < math.inf and math.isfinite(self.low)):
            raise InputError(f"an angle needs a positive period, not {self.period}")


@dataclass(frozen=True)
class Geometry:
    """The columns of a state in which different numbers can mean the same thing."""

    angles: tuple[Angle, ...] = ()
    quaternions: tuple[tuple[int, ...], ...] = ()  # the four columns of each; q and -q are one

    def __post_init__(self) -> None:
        object.__setattr__(self, "angles", tuple(self.angles))
        object.__setattr__(self, "quaternions", tuple(map(tuple, self.quaternions)))
        if any(len(columns) != 4 for columns in self.quaternions):
            raise InputError("a quaternion has four columns")

    @property
    def columns(self) -> tuple[int, ...]:
        """Those of the angles, and then those of the quaternions."""
        return sum(self.quaternions, tuple(angle.column for angle in self.angles))


@dataclass(frozen=True)
class Names:
    """The columns as the user's files call them, by which a model finds them in other files."""

    states: tuple[str, ...]
    actions: tuple[str, ...]
    time: str | None = None
    episode: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "states", tuple(self.states))
        object.__setattr__(self, "actions", tuple(self.actions))


@dataclass(frozen=True)
class Schema:
    """What the columns of a state are.

    Args:
        fields: the groups of columns, in column order, each with a name of its own.
        action_size: the width of an action.
        offsets: differences of positions that a network is shown beside the state.
        interchangeable: the names of the fields of each identical body.
        geometry: the angles that wrap and the quaternions that may change sign.
        names: the headers of a table.
        time_step: the time from one row to the next, in the time column's unit.
        acts_on_own_row: the files hold each action a row later than a model takes it.

    Raises:
        InputError: if a name repeats, or an offset or a body names a missing or unsuitable field,
            or the geometry or the names do not fit the columns.
    """

    fields: tuple[Field, ...]
    action_size: int
    offsets: tuple[Offset, ...] = ()
    interchangeable: tuple[tuple[str, ...], ...] = ()
    geometry: Geometry = Geometry()
    names: Names | None = None
    time_step: float | None = None
    acts_on_own_row: bool = False

    def __post_init__(self) -> None:
        # Lists are accepted, but a schema is a static part of some models and has to be hashable.
        object.__setattr__(self, "fields", tuple(self.fields))
        object.__setattr__(self, "offsets", tuple(self.offsets))
        object.__setattr__(self, "interchangeable", tuple(map(tuple, self.interchangeable)))
        if not self.fields or self.action_size < 0:
            raise InputError("a schema needs a field, and an action size from 0 up")
        sizes = {field.name: field.size for field in self.fields}
        owned = [name for body in self.interchangeable for name in body]
        for names in ([field.name for field in self.fields], owned):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InputError(f"the schema names the field {repeated[0]!r} twice")
        linked = [name for offset in self.offsets for name in (offset.of, offset.origin)]
        if missing := [name for name in (*linked, *owned) if name not in sizes]:
            raise InputError(f"the schema refers to {missing[0]!r}, which is none of its fields")
        for offset in self.offsets:
            if sizes[offset.of] != sizes[offset.origin] or not 0 < offset.scale < math.inf:
                raise InputError(
                    f"the offset from {offset.origin!r} to {offset.of!r} needs fields of one "
                    "size, and a positive scale"
                )
        if len({tuple(sizes[name] for name in body) for body in self.interchangeable}) > 1:
            raise InputError("interchangeable bodies need fields of the same sizes")
        turning = self.geometry.columns
        if len(set(turning)) < len(turning) or not set(turning) <= set(range(self.sizes[0])):
            raise InputError("angles and quaternions need columns of the state, and none twice")
        if self.names and (len(self.names.states), len(self.names.actions)) != self.sizes:
            raise InputError("the schema needs one name for each column of a state and an action")
        if self.time_step is not None and not 0 < self.time_step < math.inf:
            raise InputError(f"the time step must be a positive number, not {self.time_step}")

    @classmethod
    def plain(cls, state_size: int, action_size: int) -> "Schema":
        """For columns of which nothing is known."""
        return cls((Field("state", state_size),), action_size)

    @property
    def sizes(self) -> tuple[int, int]:
        """Width of a state and of an action."""
        return sum(field.size for field in self.fields), self.action_size

    def columns(self, name: str) -> slice:
        """Where the field of that name lies in a state."""
        index = [field.name for field in self.fields].index(name)
        start = sum(field.size for field in self.fields[:index])
        return slice(start, start + self.fields[index].size)

    def check(self, sizes: tuple[int, int], what: str) -> None:
        """Raise an `InputError` that names `what`, unless its widths are this schema's."""
        if sizes != self.sizes:
            raise InputError(
                f"{what} has states of {sizes[0]} numbers and actions of {sizes[1]}, "
                f"where {self.sizes[0]} and {self.sizes[1]} are needed"
            )
