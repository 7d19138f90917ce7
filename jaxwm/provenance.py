"""What an export records about its training, written and read back in one place."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Field, Offset, Schema
from jaxwm.models.base import WorldModel

_MARK = {"producer": "jaxwm", "version": 1}


@dataclass(frozen=True)
class Provenance:
    """Empty for a file from another producer, whose entries have no published meaning."""

    dataset: str | None = None
    source: str | None = None
    schema: Schema | None = None
    trained_on: frozenset[str] | None = None  # episode fingerprints
    selected_on: frozenset[str] | None = None


def training_metadata(
    dataset: Dataset, recipe: str, seed: int, init: WorldModel | None
) -> dict[str, Any]:
    """The entries that all exports of a run share, as plain JSON values."""
    earlier = provenance_of(init) if init else Provenance()
    record = _MARK | dataset.summary() | {"recipe": recipe, "seed": seed}
    if init:
        record["fine_tuned_from"] = {"name": earlier.dataset, "source": earlier.source}
    record["trained_on"] = " ".join(
        sorted({*dataset.train.fingerprints, *(earlier.trained_on or ())})
    )
    record["selected_on"] = " ".join(
        sorted({*dataset.val.fingerprints, *(earlier.selected_on or ())})
    )
    return {
        "schema": _MARK | json.loads(json.dumps(asdict(dataset.schema))),
        "environment_names": [dataset.name],
        "trajectory_metadata": record,
    }


def provenance_of(model: WorldModel) -> Provenance:
    record, schema = model.metadata.get("trajectory_metadata"), model.metadata.get("schema")
    if not (_is_ours(record) and _is_ours(schema)):
        return Provenance()
    assert record is not None and schema is not None
    return Provenance(
        dataset=record["name"],
        source=record["source"],
        schema=Schema(
            tuple(Field(**field) for field in schema["fields"]),
            schema["action_size"],
            tuple(Offset(**offset) for offset in schema["offsets"]),
            tuple(map(tuple, schema["interchangeable"])),
        ),
        trained_on=frozenset(record["trained_on"].split()),
        selected_on=frozenset(record["selected_on"].split()),
    )


def _is_ours(entry: Any) -> bool:
    return isinstance(entry, dict) and all(entry.get(key) == _MARK[key] for key in _MARK)
