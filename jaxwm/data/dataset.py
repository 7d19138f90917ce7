"""Training and validation splits, with their schema and their origin."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

Source = Literal["official", "simulated", "user"]


@dataclass(frozen=True)
class Subset:
    """The states of a task that can be predicted at all.

    Windows that stay among them are also scored apart, and are drawn more often in training.
    """

    name: str  # one word, which reports use in keys and titles
    meaning: str  # completes "A window is NAME if ..."
    contains: Callable[[np.ndarray], np.ndarray]  # states [N, S] -> [N] bool
    outside_weight: float  # how often training draws any other window, against 1


@dataclass(frozen=True)
class Dataset:
    """Training and validation episodes with one schema, as the `load_*` functions return them."""

    name: str
    source: Source
    schema: Schema
    train: Trajectories
    val: Trajectories
    subset: Subset | None = None

    def __post_init__(self) -> None:
        self.schema.check(self.train.sizes, f"the training data for {self.name}")
        self.schema.check(self.val.sizes, f"the validation data for {self.name}")

    @property
    def normalizers(self) -> tuple[Normalizer, Normalizer]:
        """Of states and of actions. Models are trained, selected and scored in this space."""
        return Normalizer.fit(self.train.state_range), Normalizer.fit(self.train.action_range)

    def summary(self) -> dict[str, Any]:
        """Plain data that identifies this dataset, for run folders and exports."""
        splits = {"train": self.train, "val": self.val}
        return {"name": self.name, "source": self.source} | {
            name: {"episodes": part.episodes, "rows": len(part.states), "digest": part.digest}
            for name, part in splits.items()
        }


def hold_out(trajectories: Trajectories) -> tuple[Trajectories, Trajectories]:
    """Split off the last tenth of the episodes; overlapping windows would leak across rows."""
    episodes = trajectories.episodes
    cut = episodes - max(1, episodes // 10)
    parts = trajectories.slice_episodes(0, cut), trajectories.slice_episodes(cut, episodes)
    if min(part.transitions for part in parts) == 0:
        raise InputError(
            f"{episodes} episode(s) cannot be split into training and validation; "
            "mark episode ends in 'terminals', or give a validation file"
        )
    return parts
