"""Training and validation splits, with their schema and their origin."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from jaxwm.data.normalizer import Normalizer
from jaxwm.data.schema import Geometry, Schema
from jaxwm.data.trajectories import Trajectories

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
    unit_free: bool = False  # otherwise the normaliser is the published one
    notes: tuple[str, ...] = ()  # what was mended or found, a line each
    # Reads the data again, unmended and unsplit, for a run that began before jaxwm mended any.
    as_logged: Callable[[], Sequence[Trajectories]] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self.schema.check(self.train.sizes, f"the training data for {self.name}")
        self.schema.check(self.val.sizes, f"the validation data for {self.name}")

    @property
    def normalizers(self) -> tuple[Normalizer, Normalizer]:
        """Of states and of actions. Models are trained, selected and scored in this space."""
        ranges = self.train.state_range, self.train.action_range
        return fit_normalizers(*ranges, self.schema, self.unit_free)

    def summary(self) -> dict[str, Any]:
        """Plain data that identifies this dataset, for run folders and exports."""
        splits = {"train": self.train, "val": self.val}
        known: dict[str, Any] = {"name": self.name, "source": self.source}
        if self.schema.geometry != Geometry():  # it changes what is learned from the same rows
            known["geometry"] = json.loads(json.dumps(asdict(self.schema.geometry)))
        return known | {
            name: {"episodes": part.episodes, "rows": len(part.states), "digest": part.digest}
            for name, part in splits.items()
        }


def fit_normalizers(
    states: np.ndarray, actions: np.ndarray, schema: Schema, unit_free: bool
) -> tuple[Normalizer, Normalizer]:
    """For rows [N, S] and [N, A]: the unit-free normalisers, or else the published ones."""
    if unit_free:
        return Normalizer.unit_free(states, schema.geometry), Normalizer.unit_free(actions)
    return Normalizer.fit(states), Normalizer.fit(actions)
