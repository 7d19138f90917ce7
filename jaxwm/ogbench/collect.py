"""Simulate a dataset on all cores, keeping finished episodes so that a rerun resumes."""

import json
import shutil
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.readers import ORIGIN_KEY, ORIGIN_VERSION, read_origin
from jaxwm.errors import InputError
from jaxwm.files import atomic_write, exclusive
from jaxwm.ogbench.play import play_episode
from jaxwm.ogbench.simulator import simulator_versions, worker_pool
from jaxwm.ogbench.tasks import Split, Task
from jaxwm.progress import Progress

MAX_EPISODES = 50_000


def collect(
    task: Task,
    episodes: int,
    out: Path,
    *,
    split: Split = "train",
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = Progress(),
) -> None:
    """Write `episodes` episodes to `out`. The arrays do not depend on `workers`.

    If `out` already holds this dataset, nothing is done. Any other file is left alone.
    """
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be between 1 and {MAX_EPISODES:,}, not {episodes}")
    request = {"task": task.name, "split": split, "seed": seed, "episodes": episodes}
    if out.exists():
        if not request.items() <= read_origin(out).items():
            raise InputError(f"{out} already holds other data; remove it or choose another name")
        return

    parts = out.with_name(f"{out.name}.parts")
    files = [parts / f"{task.name}-{split}-{seed}-{index}.npz" for index in range(episodes)]
    activity = f"Simulating {task.name} ({split})"
    with exclusive(parts / "lock", out):
        missing = [index for index, file in enumerate(files) if not file.exists()]
        progress.advance(activity, episodes - len(missing), episodes)
        with worker_pool(workers) as pool:
            jobs = [pool.submit(_save_episode, files[i], task, split, seed, i) for i in missing]
            for done, job in enumerate(as_completed(jobs), episodes - len(missing) + 1):
                job.result()
                progress.advance(activity, done, episodes)
        origin = {"version": ORIGIN_VERSION, "source": "simulated"} | request
        _merge(files, out, origin | simulator_versions())
    shutil.rmtree(parts)


def _save_episode(path: Path, task: Task, split: Split, seed: int, episode: int) -> None:
    arrays: dict[str, Any] = play_episode(task, split, seed, episode)
    with atomic_write(path) as file:
        np.savez(file, **arrays)


def _merge(files: list[Path], out: Path, origin: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {ORIGIN_KEY: json.dumps(origin)}
    for index, path in enumerate(files):
        with np.load(path) as episode:
            for name, rows in episode.items():
                if index == 0:
                    arrays[name] = np.empty((len(files) * len(rows), *rows.shape[1:]), rows.dtype)
                arrays[name][index * len(rows) : (index + 1) * len(rows)] = rows
    with atomic_write(out) as file:
        np.savez(file, **arrays)  # these floats barely compress, and inflating slows every load
