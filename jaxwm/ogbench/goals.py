"""Random starts and goals that can be reached, in the form of OGBench's `task_info`."""

from typing import Any

import numpy as np

from jaxwm.ogbench.tasks import Task

_EDGE = 0.04  # of a cube, in metres
_TABLE = (0.325, -0.25), (0.525, 0.25)  # the area that the official goals use
_SCENE_TABLE = (0.32, -0.05), (0.43, 0.16)
_APART = 0.1  # between towers, as in the official goals
_STACKED = 0.3  # the chance that a cube is on another
_IN_DRAWER = 0.3
_OPEN = {"drawer_pos": -0.16, "window_pos": 0.2}
_IN_SHUT_DRAWER, _IN_OPEN_DRAWER = (0.33, -0.356, 0.066), (0.33, -0.24, 0.066)


def random_case(task: Task, seed: int) -> dict[str, Any]:
    """A start and another state as its goal, for `reset(options={"task_info": ...})`."""
    generator = np.random.default_rng(seed)
    draw = {"cube": _cubes, "scene": _scene, "puzzle": _puzzle}[task.family]
    return {"task_name": "random"} | draw(task, generator)


def _cubes(task: Task, generator: np.random.Generator) -> dict[str, Any]:
    def arrangement() -> np.ndarray:
        tops: list[np.ndarray] = []
        places: list[np.ndarray] = []
        while len(places) < task.cubes:
            if tops and generator.random() < _STACKED:
                place = tops.pop(generator.integers(len(tops))) + np.array([0, 0, _EDGE])
            else:
                place = np.append(generator.uniform(*_TABLE), _EDGE / 2)
                if any(np.linalg.norm((place - other)[:2]) < _APART for other in tops):
                    continue
            tops.append(place)
            places.append(place)
        return generator.permutation(np.array(places))

    start = arrangement()
    # Goals may lie on or beside other cubes' starts, but one at least has to move.
    goal = start
    while np.linalg.norm(goal - start, axis=1).max() < _APART:
        goal = arrangement()
    return {"init_xyzs": start, "goal_xyzs": goal}


def _scene(task: Task, generator: np.random.Generator) -> dict[str, Any]:
    def state() -> dict[str, Any]:
        sliders = {name: end * generator.integers(2) for name, end in _OPEN.items()}
        cube = np.append(generator.uniform(*_SCENE_TABLE), _EDGE / 2)
        return sliders | {"block_xyzs": cube[None], "button_states": generator.integers(2, size=2)}

    start, goal = state(), state()
    while np.linalg.norm(goal["block_xyzs"] - start["block_xyzs"]) < 2 * _EDGE:
        goal = state()
    # The play data puts the cube into the drawer, but never takes it out.
    if generator.random() < _IN_DRAWER:
        goal["block_xyzs"] = np.array([_IN_OPEN_DRAWER if goal["drawer_pos"] else _IN_SHUT_DRAWER])
    return {"init": start, "goal": goal}


def _puzzle(task: Task, generator: np.random.Generator) -> dict[str, Any]:
    """Each button is pressed or not, so every state that can be reached is as likely."""
    start, flips = generator.integers(2, size=task.buttons), np.zeros(task.buttons, int)
    cells = np.argwhere(np.ones(task.grid))
    neighbours = np.abs(cells[:, None] - cells).sum(axis=2) <= 1
    while not flips.any():
        flips = generator.integers(2, size=task.buttons) @ neighbours % 2
    return {"init_button_states": start, "goal_button_states": start ^ flips}
