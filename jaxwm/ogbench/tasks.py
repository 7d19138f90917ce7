"""The four OGBench cube tasks and how their play data was made."""

from dataclasses import dataclass
from typing import Literal

from jaxwm.errors import InputError

Split = Literal["train", "val", "test"]
SourceChoice = Literal["auto", "official", "simulated"]
ControllerName = Literal["planner", "rule", "random", "cem", "nothing"]
EPISODE_ROWS = 1001


@dataclass(frozen=True)
class CubeTask:
    name: str
    cubes: int
    training_episodes: int  # in the official dataset; validation has a tenth as many
    stack_probability: tuple[float, float]  # drawn uniformly, once per episode

    def episodes(self, split: Split) -> int:
        return self.training_episodes if split == "train" else self.training_episodes // 10


TASKS = {
    task.name: task
    for task in (
        CubeTask("cube-single", 1, 1000, (0.0, 0.0)),
        CubeTask("cube-double", 2, 1000, (0.0, 0.25)),
        CubeTask("cube-triple", 3, 3000, (0.05, 0.35)),
        CubeTask("cube-quadruple", 4, 5000, (0.1, 0.5)),
    )
}


def cube_task(name: str) -> CubeTask:
    """Look a task up by its short name or by its OGBench dataset name."""
    try:
        return TASKS[name.removesuffix("-v0").removesuffix("-play")]
    except KeyError:
        raise InputError(f"unknown task {name!r}; choose from {', '.join(TASKS)}") from None
