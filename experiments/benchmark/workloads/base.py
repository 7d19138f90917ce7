"""What a workload is, and the data that several of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Round = Callable[[], Any]  # does one round of the work, and returns what must agree

JAXWM = ("jaxwm float32", "jaxwm bfloat16")
UNCONFIGURED = "jaxwm float32, JAX's defaults"  # from Python, without the commands' settings
EAGER = ("PyTorch float32", "PyTorch bfloat16")
TORCH = (*EAGER, "PyTorch float32 compiled", "PyTorch bfloat16 compiled")
FLOAT32 = ("jaxwm float32", "PyTorch float32", "PyTorch float32 compiled")


@dataclass(frozen=True)
class Workload:
    name: str
    prepare: Callable[[str], Round]  # given the contender, in its own process
    contenders: tuple[str, ...]  # the others must agree with the first
    units: int = 1  # in a round; times are given per unit
    tolerance: float = 1e-3  # of the results' distance, as a share of their length
    bfloat16_tolerance: float = 0.05
    flops: float | None = None  # of a unit's matrix products


# The workloads of a group share their processes, so list them from the smallest to the largest.
Group = tuple[Workload, ...]


def mlp_flops(state_size: int, action_size: int, width: int = 256) -> float:
    """Of one row's forward pass."""
    return 2 * width * (2 * state_size + action_size + 2 * width)


def synthetic_dataset(schema: Any, episodes: int, copies: int = 1) -> Any:
    """Episodes of 1,001 rows that partly follow their actions, so that losses fall alike."""
    from jaxwm.backend.memory import shareable_copy
    from jaxwm.data.dataset import Dataset
    from jaxwm.data.trajectories import Trajectories

    generator, (size, action_size) = np.random.default_rng(0), schema.sizes
    actions = generator.random((episodes, 1001, action_size), np.float32) - 0.5
    states = np.zeros((episodes, 1001, size), np.float32)
    mixing = generator.normal(0, 0.2, (action_size, size)).astype(np.float32)
    for step in range(1000):
        states[:, step + 1] = 0.95 * states[:, step] + np.tanh(actions[:, step] @ mixing)
    rows = (
        shareable_copy([part.reshape(episodes * 1001, -1)] * copies) for part in (states, actions)
    )
    data = Trajectories(next(rows), next(rows), np.arange(copies * episodes + 1) * 1001)
    return Dataset("benchmark", "user", schema, data, data.slice_episodes(0, min(10, episodes)))
