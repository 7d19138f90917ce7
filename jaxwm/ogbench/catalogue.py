"""OGBench's state-based datasets, by name."""

import difflib
import re
from dataclasses import dataclass
from itertools import product

from jaxwm.errors import InputError
from jaxwm.ogbench.tasks import TASKS, CubeTask

_MAZES, _WALKS = ("medium", "large", "giant", "teleport"), ("navigate", "stitch")
_PUZZLES = tuple(f"puzzle-{size}" for size in ("3x3", "4x4", "4x5", "4x6"))
_NAMES = [
    "-".join(parts)
    for choices in (
        (("pointmaze", "antmaze"), _MAZES, _WALKS),
        (("antmaze",), ("medium", "large", "teleport"), ("explore",)),
        (("humanoidmaze",), _MAZES[:3], _WALKS),
        (("antsoccer",), ("arena", "medium"), _WALKS),
        ((*TASKS, "scene", *_PUZZLES), ("play", "noisy")),
    )
    for parts in product(*choices)
]
DATASETS = {name.removesuffix("-play"): name for name in _NAMES}


@dataclass(frozen=True)
class NamedDataset:
    name: str  # without "-play" and "-v0"
    stem: str  # of its official files
    cubes: CubeTask | None  # if its states have the cube layout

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
