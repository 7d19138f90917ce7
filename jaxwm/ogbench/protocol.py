"""OGBench's evaluation protocol: its environment, five goals, step limit and success flag."""

import functools
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxwm.errors import InputError
from jaxwm.files import atomic_write
from jaxwm.ogbench.cube import scene
from jaxwm.ogbench.cube.controllers import Agent, Controller
from jaxwm.ogbench.cube.layout import cube_schema
from jaxwm.ogbench.simulator import make_environment, worker_pool
from jaxwm.ogbench.tasks import ControllerName, Task
from jaxwm.progress import Progress

GOALS = (1, 2, 3, 4, 5)
MAX_EPISODES = 10_000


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
    distances: list[float]  # of each cube from its goal at the end, in metres


def run_episodes(
    task: Task,
    agent: Agent,
    controllers: Sequence[ControllerName],
    *,
    episodes: int = 50,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = Progress(),
) -> list[Episode]:
    """`episodes` per goal for each controller, on the same reset seeds."""
    if not 1 <= episodes <= MAX_EPISODES or seed < 0 or not controllers:
        raise InputError(
            f"give a controller, 1 to {MAX_EPISODES:,} episodes per goal, and a seed from 0 up"
        )
    schema = cube_schema(task)
    agent = replace(agent, model=agent.model.for_data(task.name, schema))
    schema.check(agent.model.sizes, f"the world model for {task.name}")
    cases = [
        (name, goal, int(np.random.SeedSequence((seed, goal, index)).generate_state(1)[0]))
        for name in dict.fromkeys(controllers)
        for goal in GOALS
        for index in range(episodes)
    ]
    parts = jax.device_get((agent.model, agent.proposal))
    start = (task, replace(agent, model=parts[0], proposal=parts[1]))
    with worker_pool(workers, initializer=_start_worker, initargs=start) as pool:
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


def play(
    environment: Any, task_id: int, reset_seed: int, make_policy: Callable[[np.ndarray], Any]
) -> Iterator[tuple[np.ndarray, Any, dict[str, Any]]]:
    """Yield each observation, with the action that led to it and the environment's `info`."""
    with warnings.catch_warnings(action="ignore"):
        observation, info = environment.reset(seed=reset_seed, options={"task_id": task_id})
    act, ended = make_policy(info["goal"]), False
    yield observation, None, info
    while not ended:
        action = act(observation)
        observation, _, terminated, truncated, info = environment.step(action)
        ended = terminated or truncated
        yield observation, action, info


_worker: dict[str, Any] = {}


def _start_worker(task: Task, agent: Agent) -> None:
    model, proposal = jax.device_put((agent.model, agent.proposal))
    _worker["agent"] = replace(agent, model=model, proposal=proposal)
    _worker["environment"] = make_environment(task)


@functools.cache
def _compile(name: ControllerName) -> None:
    """Act on a blank scene, so that no episode's clock includes compilation."""
    blank = np.zeros(_worker["agent"].model.sizes[0])
    controller = Controller(name, _worker["agent"], blank, 0)
    for _ in range(6):
        controller.act(blank)


def _run_episode(name: ControllerName, task_id: int, reset_seed: int) -> Episode:
    _compile(name)
    made, seconds = [], []

    def make_policy(goal: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        made.append(Controller(name, _worker["agent"], goal, reset_seed))

        def timed(observation: np.ndarray) -> np.ndarray:
            began = time.perf_counter()
            action = made[0].act(observation)
            seconds.append(time.perf_counter() - began)
            return action

        return timed

    rows = play(_worker["environment"], task_id, reset_seed, make_policy)
    observations, actions, infos = zip(*rows, strict=True)
    gaps = scene.positions(observations[-1]) - scene.positions(infos[0]["goal"])
    return Episode(
        controller=name,
        task_id=task_id,
        reset_seed=reset_seed,
        success=bool(infos[-1]["success"]),
        observations=np.array(observations, np.float32),
        actions=np.array(actions[1:]),
        decisions=made[0].decisions,
        model_calls=made[0].model_calls,
        seconds=sum(seconds),
        distances=(np.linalg.norm(gaps, axis=1) / 10).round(4).tolist(),
    )
