"""What an export records about its training, written and read back in one place."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from jaxwm.data.dataset import Dataset
from jaxwm.data.schema import Schema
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
    import pydantic

    try:
        record, schema = model.metadata["trajectory_metadata"], model.metadata["schema"]
        if not (_MARK.items() <= record.items() and _MARK.items() <= schema.items()):
            return Provenance()
        return Provenance(
            dataset=record["name"],
            source=record["source"],
            schema=pydantic.TypeAdapter(Schema).validate_python(schema),
            trained_on=frozenset(record["trained_on"].split()),
            selected_on=frozenset(record["selected_on"].split()),
        )
    except (AttributeError, KeyError, ValueError):  # these entries may hold anything
        return Provenance()
