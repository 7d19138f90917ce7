"""What a report calls the columns of a state: each by itself, and a quaternion's four as one."""

import math
import re
from typing import Literal, NamedTuple

from jaxwm.data.columns import name_and_unit
from jaxwm.data.schema import Schema

_ANGLE_UNITS = {2 * math.pi: "rad", 360.0: "deg"}
_TIME_SUFFIX = re.compile(r"(?:^|[_. ])(s|ms|us|ns|min|h|sec|secs|seconds)$", re.IGNORECASE)


class Quantity(NamedTuple):
    """Something that has one error."""

    name: str
    columns: tuple[int, ...]
    kind: Literal["plain", "angle", "quaternion"]
    unit: str | None  # of its error; None if the header does not say


def column_names(schema: Schema) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of the states and of the actions. Without headers, they are named as the readers do."""
    if schema.names:
        return schema.names.states, schema.names.actions
    actions = tuple(f"actions[{index}]" for index in range(schema.action_size))
    if schema.fields == Schema.plain(*schema.sizes).fields:
        return tuple(f"observations[{index}]" for index in range(schema.sizes[0])), actions
    parts = ((field, index) for field in schema.fields for index in range(field.size))
    return tuple(f.name if f.size == 1 else f"{f.name}[{index}]" for f, index in parts), actions


def quantities_of(schema: Schema) -> list[Quantity]:
    """In the order of the state's columns."""
    names, found = column_names(schema)[0], []
    periods = {angle.column: angle.period for angle in schema.geometry.angles}
    owners = {column: four for four in schema.geometry.quaternions for column in four}
    for column, name in enumerate(names):
        if four := owners.get(column):
            if column == min(four):
                joined = "/".join(names[each] for each in four)
                found.append(Quantity(joined, tuple(four), "quaternion", "deg"))
        elif period := periods.get(column):
            known = (unit for turn, unit in _ANGLE_UNITS.items() if math.isclose(turn, period))
            unit = name_and_unit(name)[1] or next(known, None)
            found.append(Quantity(name, (column,), "angle", unit))
        else:
            found.append(Quantity(name, (column,), "plain", name_and_unit(name)[1] or None))
    return found


def time_unit(schema: Schema) -> str | None:
    """The unit of `schema.time_step`, if the time column's header gives it."""
    if not (schema.names and schema.names.time):
        return None
    name, unit = name_and_unit(schema.names.time)
    suffix = _TIME_SUFFIX.search(name)
    return unit or (suffix[1] if suffix else None)
