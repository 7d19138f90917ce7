"""OGBench's state-based datasets, by name."""

import difflib
import re
from dataclasses import dataclass
from itertools import product

from jaxwm.data.schema import Schema
from jaxwm.errors import InputError
from jaxwm.ogbench.schemas import task_schema
from jaxwm.ogbench.tasks import TASKS, Task

_MAZES, _WALKS = ("medium", "large", "giant", "teleport"), ("navigate", "stitch")
_NAMES = [
    "-".join(parts)
    for choices in (
        (("pointmaze", "antmaze"), _MAZES, _WALKS),
        (("antmaze",), ("medium", "large", "teleport"), ("explore",)),
        (("humanoidmaze",), _MAZES[:3], _WALKS),
        (("antsoccer",), ("arena", "medium"), _WALKS),
        (tuple(TASKS), ("play", "noisy")),
    )
    for parts in product(*choices)
]
DATASETS = {name.removesuffix("-play"): name for name in _NAMES}


@dataclass(frozen=True)
class NamedDataset:
    name: str  # without "-play" and "-v0"
    stem: str  # of its official files
    task: Task | None  # if it is of a manipulation task, played or noisy

    @property
    def schema(self) -> Schema | None:
        return task_schema(self.task) if self.task else None

    @property
    def can_be_simulated(self) -> bool:
        return self.name in TASKS


def dataset_named(name: str) -> NamedDataset:
    """Takes OGBench's own names too. Its single-task variants share the dataset's transitions."""
    if name.startswith(("visual-", "powderworld-")):
        raise InputError(f"{name} holds pixels, and jaxwm learns from state vectors")
    short = re.sub(r"(-play)?(-singletask(-task\d)?|-oraclerep)?(-v0)?$", "", name, count=1)
    if short not in DATASETS:
        close = difflib.get_close_matches(short, DATASETS, 4, 0.5) or TASKS
        raise InputError(f"unknown task {name!r}; try {', '.join(close)}, or see docs/data.md")
    return NamedDataset(short, f"{DATASETS[short]}-v0", TASKS.get(short.removesuffix("-noisy")))
