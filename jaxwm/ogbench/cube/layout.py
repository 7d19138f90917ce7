"""The columns of an OGBench cube observation."""

from itertools import combinations

from jaxwm.data.schema import Field, Offset, Schema
from jaxwm.ogbench.tasks import CubeTask

_MILLIMETRES = 100.0  # positions are stored as (metres - [0.425, 0, 0]) * 10
_CONTACT_DISTANCE = 0.35  # a little under a cube's edge


def cube_schema(task: CubeTask) -> Schema:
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
