"""One episode of play data, from the real OGBench environment and its scripted oracle."""

import functools
import hashlib
from typing import Any

import numpy as np

from jaxwm.ogbench.simulator import make_environment
from jaxwm.ogbench.tasks import EPISODE_ROWS, CubeTask, Split


def episode_seeds(task: CubeTask, split: Split, seed: int, episode: int) -> tuple[int, np.ndarray]:
    """128-bit seeds for the environment and for the oracle, so no two episodes collide."""
    digest = hashlib.sha256(f"{task.name}/{split}/{seed}/{episode}".encode()).digest()
    return int.from_bytes(digest[:16], "little"), np.frombuffer(digest[16:], "<u4")


@functools.cache
def _environment_and_oracle(task: CubeTask) -> tuple[Any, Any]:
    env = make_environment(task, mode="data_collection", terminate_at_goal=False).unwrapped
    env.reset(seed=0)
    # From here on, this would only observe each state once more, for entries that we never read.
    env.pre_step = lambda: None
    from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

    return env, CubePlanOracle(env=env, noise=0.1, noise_smoothing=0.5)


def play_episode(task: CubeTask, split: Split, seed: int, episode: int) -> dict[str, np.ndarray]:
    """Return the five arrays of OGBench's raw layout, each with `EPISODE_ROWS` rows.

    This reseeds NumPy's global generator, which the oracle draws from: run it in a worker.
    """
    env, oracle = _environment_and_oracle(task)
    env_seed, oracle_seed = episode_seeds(task, split, seed, episode)
    np.random.seed(oracle_seed)  # noqa: NPY002
    stack_probability = np.random.uniform(*task.stack_probability)  # noqa: NPY002
    observation, info = env.reset(seed=env_seed)
    oracle.reset(observation, info)

    rows = []
    for _ in range(EPISODE_ROWS):
        action = np.clip(oracle.select_action(observation, info), -1, 1)
        rows.append((observation, action, env.data.qpos.copy(), env.data.qvel.copy()))
        observation, _, _, _, info = env.step(action)
        if oracle.done:
            oracle.reset(*env.set_new_target(p_stack=stack_probability))

    names = ("observations", "actions", "qpos", "qvel")
    columns = zip(names, zip(*rows, strict=True), strict=True)
    arrays = {name: np.array(column, np.float32) for name, column in columns}
    return arrays | {"terminals": np.arange(EPISODE_ROWS) == EPISODE_ROWS - 1}
