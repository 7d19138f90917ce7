"""Play data from a plain loop over ogbench's environment and oracle. Arguments: EPISODES FILE."""

import os
import sys
import warnings

import numpy as np

from jaxwm.ogbench.play import episode_seeds
from jaxwm.ogbench.tasks import TASKS


def plain_loop(episodes: int) -> np.ndarray:
    """The observations of that many cube-single episodes, [episodes * 1001, 28]."""
    os.environ["MUJOCO_GL"] = "disable"
    warnings.simplefilter("ignore")
    import gymnasium
    from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

    env = gymnasium.make(
        "cube-single-v0", mode="data_collection", terminate_at_goal=False, max_episode_steps=1001
    )
    oracle, rows = CubePlanOracle(env=env, noise=0.1, noise_smoothing=0.5), []
    for episode in range(episodes):
        env_seed, oracle_seed = episode_seeds(TASKS["cube-single"], "train", 0, episode)
        np.random.seed(oracle_seed)  # noqa: NPY002
        stack_probability = np.random.uniform(0, 0)  # noqa: NPY002
        observation, info = env.reset(seed=env_seed)
        oracle.reset(observation, info)
        for _ in range(1001):
            rows.append(observation)
            action = np.clip(oracle.select_action(observation, info), -1, 1)
            observation, _, _, _, info = env.step(action)
            if oracle.done:
                oracle.reset(*env.get_wrapper_attr("set_new_target")(p_stack=stack_probability))
    return np.array(rows, np.float32)


if __name__ == "__main__":
    np.savez(sys.argv[2], observations=plain_loop(int(sys.argv[1])))
