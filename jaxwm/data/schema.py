"""Names and meanings for the columns of a state. Nothing is ever guessed from a width."""

from dataclasses import dataclass
from typing import Literal

from jaxwm.errors import InputError

# angles: radians. heading: cosine and sine. quaternion: w, x, y, z of a body that may tip over.
Kind = Literal["plain", "position", "angles", "heading", "quaternion"]


@dataclass(frozen=True)
class Field:
    """Neighbouring columns that mean one thing."""

    name: str
    size: int
    kind: Kind = "plain"
    millimetres: float = 1000.0  # in one stored unit of a position


@dataclass(frozen=True)
class Offset:
    """The difference of two position fields, which decides what happens when it is small."""

    of: str
    origin: str
    scale: float  # a distance that matters, in stored units


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]  # in column order
    action_size: int
    offsets: tuple[Offset, ...] = ()
    interchangeable: tuple[tuple[str, ...], ...] = ()  # the fields of each identical body

    @classmethod
    def plain(cls, state_size: int, action_size: int) -> "Schema":
        return cls((Field("state", state_size),), action_size)

    @property
    def sizes(self) -> tuple[int, int]:
        """Width of a state and of an action."""
        return sum(field.size for field in self.fields), self.action_size

    def columns(self, name: str) -> slice:
        index = [field.name for field in self.fields].index(name)
        start = sum(field.size for field in self.fields[:index])
        return slice(start, start + self.fields[index].size)

    def check(self, sizes: tuple[int, int], what: str) -> None:
        if sizes != self.sizes:
            raise InputError(
                f"{what} has states of {sizes[0]} numbers and actions of {sizes[1]}, "
                f"where {self.sizes[0]} and {self.sizes[1]} are needed"
            )
