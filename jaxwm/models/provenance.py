"""What an export records about its training, written and read back in one place."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from jaxwm.arrays import Json
from jaxwm.data.canonical import Environments
from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Schema
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError
from jaxwm.models.base import WorldModel
from jaxwm.models.landmarks import episodes_with, landmarks_of

_MARK = {"producer": "jaxwm", "version": 1}
_SAME_RATE = 0.02  # time steps that differ by a smaller share are one


@dataclass(frozen=True)
class Provenance:
    """Empty for a file from another producer, whose entries have no published meaning."""

    datasets: tuple[str, ...] = ()
    source: str | None = None
    schemas: tuple[Schema, ...] = ()  # one per dataset
    trained_on: frozenset[str] | None = None  # episode fingerprints
    selected_on: frozenset[str] | None = None
    splits: Json = field(default_factory=dict)  # `Dataset.summary()`, if there was one dataset
    unit_free: bool = False  # so it is none of OGBench's tasks, whatever its name
    # The rest is kept for a user's data only.
    landmarks: tuple[int, ...] = ()  # of the training rows
    ranges: tuple[tuple[float, ...], ...] = ()  # [2, S + A] the lowest and highest training values

    @property
    def name(self) -> str | None:
        return " + ".join(self.datasets) or None

    def trained_on_each(self, data: Trajectories) -> np.ndarray:
        """[E] bool: whether each episode, or a good part of it, was among the training rows."""
        whole = np.array([each in (self.trained_on or ()) for each in data.fingerprints])
        return np.asarray(whole | episodes_with(self.landmarks, data))


def training_metadata(
    datasets: Sequence[Dataset], recipe: str, seed: int, init: Any = None
) -> dict[str, Any]:
    """The entries that all exports of a run share, as plain JSON values."""
    earlier = provenance_of(init) if init else Provenance()
    names, schemas = zip(*((data.name, data.schema) for data in datasets), strict=True)
    schema, record = asdict(Environments(names, schemas).canonical), datasets[0].summary()
    if len(datasets) > 1:
        schema["environments"] = dict(zip(names, map(asdict, schemas), strict=True))
        source = " + ".join(dict.fromkeys(data.source for data in datasets))
        parts = [data.summary() for data in datasets]
        record = {"name": " + ".join(names), "source": source, "datasets": parts}
    record = _MARK | record | {"recipe": recipe, "seed": seed}
    if init:
        record["fine_tuned_from"] = {"name": earlier.name, "source": earlier.source}
    for key, split in (("trained_on", "train"), ("selected_on", "val")):
        episodes = {each for data in datasets for each in getattr(data, split).fingerprints}
        record[key] = " ".join(sorted(episodes.union(getattr(earlier, key) or ())))
    if len(datasets) == 1 and datasets[0].source == "user":
        record |= {"unit_free": datasets[0].unit_free} | _coverage(datasets[0].train, earlier)
    return {
        "schema": _MARK | json.loads(json.dumps(schema)),
        "environment_names": list(names),
        "trajectory_metadata": record,
    }


def _coverage(train: Trajectories, earlier: Provenance) -> Json:
    """What a model has seen, with what the one that it started from had."""
    ranges = np.hstack([train.state_range, train.action_range]).astype(float)
    if np.shape(earlier.ranges) == ranges.shape:
        both = np.vstack([ranges, earlier.ranges])
        ranges = np.stack([both.min(axis=0), both.max(axis=0)])
    landmarks = " ".join(f"{each:x}" for each in landmarks_of(train, earlier.landmarks))
    return {"landmarks": landmarks, "ranges": ranges.tolist()}


def provenance_of(model: Any) -> Provenance:
    """What a model's `metadata` says of its training."""
    import pydantic

    try:
        record, schema = model.metadata["trajectory_metadata"], model.metadata["schema"]
        if not (_MARK.items() <= record.items() and _MARK.items() <= schema.items()):
            return Provenance()
        schemas = schema.get("environments", {record["name"]: schema})
        return Provenance(
            datasets=tuple(schemas),
            source=record["source"],
            schemas=tuple(map(pydantic.TypeAdapter(Schema).validate_python, schemas.values())),
            trained_on=frozenset(record["trained_on"].split()),
            selected_on=frozenset(record["selected_on"].split()),
            splits={split: dict(record[split]) for split in ("train", "val") if split in record},
            unit_free=record.get("unit_free") is True,
            landmarks=tuple(int(each, 16) % 2**64 for each in record.get("landmarks", "").split()),
            ranges=tuple(map(tuple, np.array(record.get("ranges", ()), float).tolist())),
        )
    except (AttributeError, KeyError, TypeError, ValueError):  # these entries may hold anything
        return Provenance()


def schema_of(models: WorldModel | Iterable[WorldModel]) -> Schema | None:
    """The columns that a model was trained on, or that several were; None if none records them.

    `schema.names` holds the headers of a user's table.

    Raises:
        InputError: if the models were trained on different columns or at different rates.
    """
    models = [models] if isinstance(models, WorldModel) else models
    schemas = {schema for model in models for schema in provenance_of(model).schemas}
    # One that was trained without names has no say against one that has them.
    named = {each for each in schemas if each.fields != Schema.plain(*each.sizes).fields}
    if not (ranked := sorted(named or schemas, key=lambda each: (len(repr(each)), repr(each)))):
        return None
    fullest = ranked[-1]
    for other in ranked:
        if (other.fields, other.sizes, other.acts_on_own_row) != (
            fullest.fields,
            fullest.sizes,
            fullest.acts_on_own_row,
        ):
            raise InputError(
                "the exports name more than one layout of the state; give --task, or take "
                "them one at a time"
            )
        check_reads_alike(other, fullest, "one of the models", "another")
    return fullest


def check_reads_alike(trained: Schema, given: Schema, model: str, data: str) -> None:
    """Raise an `InputError` if `given` has the columns of `trained` in another order or rate."""
    if not (trained.names and given.names):
        return
    ours, theirs = ((*s.names.states, *s.names.actions) for s in (trained, given) if s.names)
    for place, (name, other) in enumerate(zip(ours, theirs, strict=False)):
        if name != other and (name in theirs or other in ours):
            raise InputError(
                f"{model} has {name!r} as its column {place + 1}, where {data} has {other!r}; "
                "read the data with the model's schema"
            )
    steps = trained.time_step, given.time_step
    if (
        trained.names.time == given.names.time
        and steps[0]
        and steps[1]
        and not math.isclose(steps[0], steps[1], rel_tol=_SAME_RATE)
    ):
        raise InputError(f"{model} has a time step of {steps[0]:g}, where {data} has {steps[1]:g}")
