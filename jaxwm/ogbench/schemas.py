"""The columns of an observation in each of OGBench's manipulation tasks."""

from jaxwm.data.schema import Field, Schema
from jaxwm.ogbench.cube.layout import cube_schema
from jaxwm.ogbench.tasks import Task

_SLIDERS = {"drawer": 18, "window": 15}  # each stores its metres times this


def task_schema(task: Task) -> Schema:
    """The robot, then the cubes, the buttons, and the scene's drawer and window."""
    schema = cube_schema(task)
    fields = list(schema.fields)
    for button in (f"button{index}" for index in range(task.buttons)):
        fields += [Field(f"{button}.state", 2), Field(f"{button}.depth", 1)]
        fields.append(Field(f"{button}.velocity", 1))
    if task.family == "scene":
        for name, scale in _SLIDERS.items():
            fields += [Field(f"{name}.position", 1, "position", 1000 / scale)]
            fields.append(Field(f"{name}.velocity", 1))
    # Networks get no offsets outside the cube tasks, so runs begun without a schema still resume.
    return schema if task.family == "cube" else Schema(tuple(fields), schema.action_size)
