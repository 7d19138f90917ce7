"""Several environments with different state layouts, seen through one canonical schema."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from jaxwm.data.schema import Angle, Geometry, Schema
from jaxwm.errors import InputError


@dataclass(frozen=True)
class Environments:
    """Fields of the same name share their canonical columns; an environment lacks the others."""

    names: tuple[str, ...]
    schemas: tuple[Schema, ...]

    def __post_init__(self) -> None:
        if not self.names or not len(set(self.names)) == len(self.names) == len(self.schemas):
            raise InputError(f"each environment needs its own name, not {list(self.names)}")
        if len({schema.action_size for schema in self.schemas}) > 1:
            raise InputError(f"{' and '.join(self.names)} have actions of different widths")

    @cached_property
    def canonical(self) -> Schema:
        if len(self.schemas) == 1:
            return self.schemas[0]
        offsets = _distinct(offset for schema in self.schemas for offset in schema.offsets)
        bodies = _distinct(body for schema in self.schemas for body in schema.interchangeable)
        angles: dict[int, Angle] = {}
        quaternions = []
        for index, schema in enumerate(self.schemas):
            place = self.columns(index).tolist()
            for angle in schema.geometry.angles:
                angles.setdefault(place[angle.column], replace(angle, column=place[angle.column]))
            quaternions += [tuple(place[c] for c in four) for four in schema.geometry.quaternions]
        first, fields = self.schemas[0], self._side_by_side.fields
        # What describes the files holds for the whole only where all environments agree.
        shared = {
            key: getattr(first, key)
            for key in ("names", "time_step", "acts_on_own_row")
            if len({getattr(schema, key) for schema in self.schemas}) == 1
        }
        geometry = Geometry(tuple(angles.values()), _distinct(quaternions))
        return Schema(fields, first.action_size, offsets, bodies, geometry, **shared)

    def columns(self, index: int) -> np.ndarray:
        """[S] where each column of that environment's state lies in the canonical state."""
        spans = (self._side_by_side.columns(field.name) for field in self._renamed[index].fields)
        return np.concatenate([np.arange(span.start, span.stop) for span in spans])

    @cached_property
    def masks(self) -> np.ndarray:
        """[E, canonical S] whether each environment has each column."""
        everything = np.arange(self.canonical.sizes[0])
        return np.array([np.isin(everything, self.columns(e)) for e in range(len(self.names))])

    def choose(self, name: str | None, state_size: int) -> int:
        """The environment called `name` or, without one, the only one of that state width."""
        widths = [schema.sizes[0] for schema in self.schemas]
        known = ", ".join(f"{n} ({w})" for n, w in zip(self.names, widths, strict=True))
        if len(self.names) == 1 and name is None:
            return 0
        if name is not None:
            if name not in self.names:
                raise InputError(f"unknown environment {name!r}; the model knows {known}")
            return self.names.index(name)
        if widths.count(state_size) != 1:
            problem = "several environments" if state_size in widths else "no environment"
            raise InputError(
                f"states of {state_size} numbers fit {problem} of this model; name one of {known}"
            )
        return widths.index(state_size)

    @cached_property
    def _side_by_side(self) -> Schema:
        return Schema(_distinct(field for schema in self._renamed for field in schema.fields), 0)

    @cached_property
    def _renamed(self) -> tuple[Schema, ...]:
        """The schemas, with columns that have no names kept apart from each other's."""
        if len(self.names) == 1:
            return self.schemas
        schemas = tuple(
            replace(schema, fields=(replace(schema.fields[0], name=f"{name}.state"),))
            if schema.fields == Schema.plain(*schema.sizes).fields
            else schema
            for name, schema in zip(self.names, self.schemas, strict=True)
        )
        names = [field.name for field in _distinct(f for s in schemas for f in s.fields)]
        if clash := [name for name in names if names.count(name) > 1]:
            raise InputError(f"the field {clash[0]!r} differs between the environments")
        return schemas


def _distinct(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))
