"""What an export records about its training, written and read back in one place."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from jaxwm.data.canonical import Environments
from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Schema

_MARK = {"producer": "jaxwm", "version": 1}


@dataclass(frozen=True)
class Provenance:
    """Empty for a file from another producer, whose entries have no published meaning."""

    datasets: tuple[str, ...] = ()
    source: str | None = None
    schemas: tuple[Schema, ...] = ()  # one per dataset
    trained_on: frozenset[str] | None = None  # episode fingerprints
    selected_on: frozenset[str] | None = None

    @property
    def name(self) -> str | None:
        return " + ".join(self.datasets) or None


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
    return {
        "schema": _MARK | json.loads(json.dumps(schema)),
        "environment_names": list(names),
        "trajectory_metadata": record,
    }


def provenance_of(model: Any) -> Provenance:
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
        )
    except (AttributeError, KeyError, ValueError):  # these entries may hold anything
        return Provenance()
