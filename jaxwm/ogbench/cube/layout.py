"""The columns of an OGBench cube observation."""

from itertools import combinations

import numpy as np

from jaxwm.data.dataset import Subset
from jaxwm.data.schema import Field, Offset, Schema
from jaxwm.ogbench.tasks import TASKS, Task

MAX_UPRIGHT_TILT = 0.146  # qx^2 + qy^2 at a tilt of 45 degrees
_ROBOT, _CUBE = 19, 9  # columns
_MILLIMETRES = 100.0  # positions are stored as (metres - [0.425, 0, 0]) * 10
_CONTACT_DISTANCE = 0.35  # a little under a cube's edge


def cube_schema(task: Task) -> Schema:
    cubes = [f"cube{index}" for index in range(task.cubes)]
    fields = [
        Field("joints.position", 6, "angles"),
        Field("joints.velocity", 6),
        Field("effector.position", 3, "position", _MILLIMETRES),
        Field("effector.yaw", 2, "heading"),
        Field("gripper.opening", 1),
        Field("gripper.contact", 1),
    ]
    for cube in cubes:
        fields += [
            Field(f"{cube}.position", 3, "position", _MILLIMETRES),
            Field(f"{cube}.orientation", 4, "quaternion"),
            Field(f"{cube}.yaw", 2, "heading"),
        ]
    offsets = tuple(
        Offset(f"{body}.position", f"{origin}.position", _CONTACT_DISTANCE)
        for origin, body in combinations(["effector", *cubes], 2)
    )
    bodies = tuple(tuple(f.name for f in fields if f.name.startswith(cube)) for cube in cubes)
    return Schema(tuple(fields), action_size=5, offsets=offsets, interchangeable=bodies)


def _upright_rows(states: np.ndarray) -> np.ndarray:
    qx, qy = (states[:, _ROBOT + column :: _CUBE] for column in (4, 5))
    return np.asarray((qx**2 + qy**2 < MAX_UPRIGHT_TILT).all(axis=1))


# A cube on its side has no defined yaw, so its heading is noise that no training removes.
UPRIGHT = Subset("upright", "no cube tilts by 45 degrees or more", _upright_rows, 0.2)


def subset_for(schema: Schema) -> Subset | None:
    """`UPRIGHT` if the schema has the fields of a cube task."""
    tasks = (task for task in TASKS.values() if task.family == "cube")
    is_cubes = any(schema.fields == cube_schema(task).fields for task in tasks)
    return UPRIGHT if is_cubes else None
