"""OGBench's evaluation protocol: its environment, five goals, step limit and success flag."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from jaxwm.arrays import Json
from jaxwm.errors import InputError
from jaxwm.files import atomic_write
from jaxwm.ogbench.goals import random_case
from jaxwm.ogbench.schemas import task_schema
from jaxwm.ogbench.simulator import Environment, make_environment, worker_pool
from jaxwm.ogbench.tasks import Task
from jaxwm.progress import Progress

GOALS = (1, 2, 3, 4, 5)
RANDOM_GOAL = 0  # the `task_id` of an episode whose start and goal come from its seed
MAX_EPISODES = 10_000
_WARM_UP = 6  # steps


class Actor(Protocol):
    """A controller during one episode."""

    def act(self, observation: np.ndarray) -> np.ndarray: ...

    def story(self) -> list[Json]:
        """Its decisions, if it can tell them."""

    @property
    def decisions(self) -> int: ...

    @property
    def model_calls(self) -> int: ...


Contestant = Callable[
    [np.ndarray, int], Actor
]  # from the goal observation and a seed; it is pickled


@dataclass(frozen=True)
class Episode:
    controller: str
    task_id: int
    reset_seed: int
    success: bool
    observations: np.ndarray  # [steps + 1, S]
    actions: np.ndarray  # [steps, A]
    decisions: int
    model_calls: int
    seconds: float  # in the controller, without the first compilation
    distances: list[float]  # of each cube, drawer and window from its goal at the end, in metres
    wrong_buttons: int = 0  # at the end
    cpu_seconds: float = 0.0  # like `seconds`, but not counting waits for a busy machine
    story: list[Json] = field(default_factory=list)


def check_request(episodes: int, seed: int, controllers: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES or seed < 0 or not controllers:
        raise InputError(
            f"give a controller, 1 to {MAX_EPISODES:,} episodes per goal, and a seed from 0 up"
        )


def run_episodes(
    task: Task,
    contestants: Mapping[str, Contestant],
    *,
    episodes: int = 50,
    seed: int = 0,
    random_goals: bool = False,
    workers: int | None = None,
    progress: Progress = Progress(),
) -> list[Episode]:
    """`episodes` per goal for each contestant, on the same reset seeds.

    With `random_goals` there are as many episodes, each with a start and a goal of its own.
    """
    check_request(episodes, seed, len(contestants))
    cases = [
        (
            name,
            RANDOM_GOAL if random_goals else goal,
            int(np.random.SeedSequence((seed, goal, index)).generate_state(1)[0]),
        )
        for name in contestants
        for goal in GOALS
        for index in range(episodes)
    ]
    with worker_pool(
        workers, initializer=_start_worker, initargs=(task, dict(contestants))
    ) as pool:
        jobs = [pool.submit(_run_episode, *case) for case in cases]
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            progress.advance(f"Running {task.name}", done, len(jobs))
    return [job.result() for job in jobs]


def write_traces(episodes: Sequence[Episode], path: Path) -> None:
    """OGBench's layout: a row per executed action, then the last state with a zero action."""
    arrays: dict[str, Any] = {
        "observations": [episode.observations for episode in episodes],
        "actions": [np.pad(episode.actions, ((0, 1), (0, 0))) for episode in episodes],
        "terminals": [np.arange(len(e.observations)) == len(e.actions) for e in episodes],
    }
    arrays = {name: np.concatenate(parts) for name, parts in arrays.items()}
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def reset_options(task: Task, task_id: int, reset_seed: int) -> dict[str, Any]:
    """What `reset(seed=reset_seed, options=...)` needs to begin an episode of a report."""
    if task_id == RANDOM_GOAL:
        return {"task_info": random_case(task, reset_seed)}
    return {"task_id": task_id}


def play(
    environment: Environment,
    reset_seed: int,
    options: dict[str, Any],
    make_policy: Callable[[np.ndarray], Callable[[np.ndarray], np.ndarray]],
) -> Iterator[tuple[np.ndarray, np.ndarray | None, dict[str, Any]]]:
    """Yield each observation, with the action that led to it and the environment's `info`."""
    with warnings.catch_warnings(action="ignore"):
        observation, info = environment.reset(seed=reset_seed, options=options)
    act, ended = make_policy(info["goal"]), False
    yield observation, None, info
    while not ended:
        action = act(observation)
        observation, _, terminated, truncated, info = environment.step(action)
        ended = terminated or truncated
        yield observation, action, info


_worker: dict[str, Any] = {}


def _start_worker(task: Task, contestants: Mapping[str, Contestant]) -> None:
    _worker.update(task=task, contestants=contestants, environment=make_environment(task))


@functools.cache
def _compile(name: str) -> None:
    """Begin the hardest goal once, so that no episode's clock includes the main compilations."""
    contestant, options = _worker["contestants"][name], {"task_id": GOALS[-1]}
    rows = play(_worker["environment"], 0, options, lambda goal: contestant(goal, 0).act)
    list(islice(rows, _WARM_UP + 1))


def _run_episode(name: str, task_id: int, reset_seed: int) -> Episode:
    _compile(name)
    made: list[Actor] = []
    seconds = np.zeros(2)

    def make_policy(goal: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        made.append(_worker["contestants"][name](goal, reset_seed))

        def timed(observation: np.ndarray) -> np.ndarray:
            began = time.perf_counter(), time.process_time()
            action = made[0].act(observation)
            seconds[:] += time.perf_counter() - began[0], time.process_time() - began[1]
            return action

        return timed

    task = _worker["task"]
    rows = play(
        _worker["environment"], reset_seed, reset_options(task, task_id, reset_seed), make_policy
    )
    observations, actions, infos = zip(*rows, strict=True)
    schema, missed = task_schema(task), observations[-1] - infos[0]["goal"]
    gaps = {
        each: float(np.linalg.norm(missed[schema.columns(each.name)])) for each in schema.fields
    }
    return Episode(
        controller=name,
        task_id=task_id,
        reset_seed=reset_seed,
        success=bool(infos[-1]["success"]),
        observations=np.array(observations, np.float32),
        actions=np.array(actions[1:]),
        decisions=made[0].decisions,
        model_calls=made[0].model_calls,
        seconds=float(seconds[0]),
        distances=[
            round(gap * each.millimetres / 1000, 4)
            for each, gap in gaps.items()
            if each.kind == "position" and not each.name.startswith("effector")
        ],
        wrong_buttons=sum(gap > 0.5 for each, gap in gaps.items() if each.name.endswith(".state")),
        cpu_seconds=float(seconds[1]),
        story=made[0].story(),
    )
