"""OGBench's nine manipulation tasks, and how their play data was made."""

from dataclasses import dataclass
from typing import Literal

from jaxwm.errors import InputError

Split = Literal["train", "val", "test"]
SourceChoice = Literal["auto", "official", "simulated"]
CubeControllerName = Literal["planner", "rule", "random", "cem", "nothing"]
EventControllerName = Literal["events", "events-no-search", "events-no-preconditions"]
ControllerName = Literal[CubeControllerName, EventControllerName]
EPISODE_ROWS = 1001


@dataclass(frozen=True)
class Task:
    name: str
    training_episodes: int  # in the official dataset; validation has a tenth as many
    planner_episodes: int  # of which the pretrained event planner saw this many
    cubes: int = 0
    grid: tuple[int, int] = (0, 0)  # rows and columns of buttons
    stack_probability: tuple[float, float] = (0.5, 0.5)  # drawn uniformly, once per episode

    @property
    def family(self) -> str:
        """One of cube, scene and puzzle."""
        return self.name.partition("-")[0]

    @property
    def buttons(self) -> int:
        return self.grid[0] * self.grid[1]

    def episodes(self, split: Split) -> int:
        return self.training_episodes if split == "train" else self.training_episodes // 10


TASKS = {
    task.name: task
    for task in (
        Task("cube-single", 1000, 300, cubes=1, stack_probability=(0.0, 0.0)),
        Task("cube-double", 1000, 300, cubes=2, stack_probability=(0.0, 0.25)),
        Task("cube-triple", 3000, 300, cubes=3, stack_probability=(0.05, 0.35)),
        Task("cube-quadruple", 5000, 400, cubes=4, stack_probability=(0.1, 0.5)),
        Task("scene", 1000, 400, cubes=1, grid=(1, 2)),
        Task("puzzle-3x3", 1000, 100, grid=(3, 3)),
        Task("puzzle-4x4", 1000, 100, grid=(4, 4)),
        Task("puzzle-4x5", 3000, 100, grid=(4, 5)),
        Task("puzzle-4x6", 5000, 100, grid=(4, 6)),
    )
}


def task_named(name: str) -> Task:
    """Look a task up by its short name or by its OGBench dataset name."""
    try:
        return TASKS[name.removesuffix("-v0").removesuffix("-play")]
    except KeyError:
        raise InputError(f"unknown task {name!r}; choose from {', '.join(TASKS)}") from None
