"""One episode of play data, from the real OGBench environment and its scripted oracles."""

import functools
import hashlib
from typing import Any

import numpy as np

from jaxwm.errors import InputError
from jaxwm.ogbench.simulator import Environment, make_environment
from jaxwm.ogbench.tasks import EPISODE_ROWS, Split, Task

_MAX_ATTEMPTS = 100  # at one episode of the scene; most pass at the first
_SCENE_CUBE = slice(14, 17)  # its position in `qpos`


def episode_seeds(
    task: Task, split: Split, seed: int, episode: int, attempt: int = 0
) -> tuple[int, np.ndarray]:
    """128-bit seeds for the environment and for the oracle, so no two episodes collide."""
    name = f"{task.name}/{split}/{seed}/{episode}" + (f"/{attempt}" if attempt else "")
    digest = hashlib.sha256(name.encode()).digest()
    return int.from_bytes(digest[:16], "little"), np.frombuffer(digest[16:], "<u4")


def play_episode(task: Task, split: Split, seed: int, episode: int) -> dict[str, np.ndarray]:
    """Return the arrays of OGBench's raw layout, each with `EPISODE_ROWS` rows.

    This reseeds NumPy's global generator, which the oracles draw from: run it in a worker.
    """
    for attempt in range(_MAX_ATTEMPTS):
        arrays = _play(task, *episode_seeds(task, split, seed, episode, attempt))
        if task.family != "scene" or stays_in_sight(arrays["qpos"][:, _SCENE_CUBE]):
            return arrays
    raise InputError(f"the scene's cube got lost {_MAX_ATTEMPTS} times; check the simulator")


def stays_in_sight(cube: np.ndarray) -> bool:
    """OGBench's test of a scene's cube [T, 3]: never behind the window, nor beside the drawer."""
    _, y, z = cube.T
    return not ((y >= 0.29) | ((y <= -0.3) & ((z < 0.06) | (z > 0.08)))).any()


def _play(task: Task, env_seed: int, oracle_seed: np.ndarray) -> dict[str, np.ndarray]:
    env, oracles = _environment_and_oracles(task)
    np.random.seed(oracle_seed)  # noqa: NPY002
    stack_probability = np.random.uniform(*task.stack_probability)  # noqa: NPY002

    def oracle_for(observation: np.ndarray, info: dict[str, Any]) -> Any:
        oracle = oracles[info["privileged/target_task"]]
        oracle.reset(observation, info)
        return oracle

    observation, info = env.reset(seed=env_seed)
    oracle, rows, buttons = oracle_for(observation, info), [], []
    for _ in range(EPISODE_ROWS):
        action = np.clip(oracle.select_action(observation, info), -1, 1)
        rows.append((observation, action, env.data.qpos.copy(), env.data.qvel.copy()))
        buttons.append(info.get("button_states"))
        observation, _, _, _, info = env.step(action)
        if oracle.done:
            oracle = oracle_for(*env.set_new_target(p_stack=stack_probability))

    names = ("observations", "actions", "qpos", "qvel")
    columns = zip(names, zip(*rows, strict=True), strict=True)
    arrays = {name: np.array(column, np.float32) for name, column in columns}
    if task.buttons:
        arrays["button_states"] = np.array(buttons, np.int64)
    return arrays | {"terminals": np.arange(EPISODE_ROWS) == EPISODE_ROWS - 1}


@functools.cache
def _environment_and_oracles(task: Task) -> tuple[Environment, dict[str, Any]]:
    env = make_environment(task, mode="data_collection", terminate_at_goal=False).unwrapped
    env.reset(seed=0)
    _observe_once(env, task.buttons)
    from ogbench.manipspace.oracles.plan import button_plan, cube_plan, drawer_plan, window_plan

    options = {"env": env, "noise": 0.1, "noise_smoothing": 0.5}
    return env, {
        "cube": cube_plan.CubePlanOracle(**options),
        "button": button_plan.ButtonPlanOracle(task.family == "puzzle", **options),
        "drawer": drawer_plan.DrawerPlanOracle(**options),
        "window": window_plan.WindowPlanOracle(**options),
    }


def _observe_once(env: Environment, buttons: int) -> None:
    """A step observes the state three times. Once is faster, and changes no number that we keep."""
    joints = [env.data.joint(f"buttonbox_joint_{index}") for index in range(buttons)]
    observe, info = env.compute_ob_info, {}

    def remember_buttons() -> None:
        # A button toggles when it passes a depth, so the step needs the depths before it.
        depths = enumerate(joint.qpos.copy() for joint in joints)
        env._prev_ob_info = {f"privileged/button_{index}_pos": depth for index, depth in depths}

    def observe_and_keep() -> dict[str, Any]:
        nonlocal info
        info = observe()
        return info

    env.pre_step, env.compute_ob_info = remember_buttons, observe_and_keep
    env.get_step_info = lambda: info
