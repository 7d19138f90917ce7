"""LeRobot datasets, versions 2 and 3: Parquet files whose columns meta/info.json names."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxwm.data.columns import Columns
from jaxwm.data.readers.base import Table, natural, reading
from jaxwm.errors import InputError

_STATES = ("observation.state", "observation.environment_state")


def is_lerobot(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file()


def open_lerobot(path: Path) -> list[Table]:
    from jaxwm.data.readers.parquet import open_parquet

    with reading(path / "meta" / "info.json", "LeRobot"):
        features = dict(json.loads((path / "meta" / "info.json").read_bytes())["features"])
        # States and actions usually share their names, so all but the state's get a prefix.
        entries = {
            key: [
                name if key == _STATES[0] else f"{key}.{name}"
                for name in _flat(dict(about).get("names"))
            ]
            for key, about in features.items()
        }
    tables = [
        open_parquet(file, entries) for file in sorted(path.glob("data/**/*.parquet"), key=natural)
    ]
    if not tables:
        raise InputError(f"{path} is a LeRobot dataset with no Parquet files under data/")
    held = tables[0].headers
    states = [key for key in _STATES if key in held]
    states = states or [key for key in held if key.startswith("observation.")]
    actions = ["action"] if "action" in held else [key for key in held if key.startswith("action")]
    usual = Columns(states or None, actions, "timestamp", "episode_index")
    return [replace(table, usual=usual) for table in tables]


def _flat(names: Any) -> list[str]:
    """Names come as a list, as a list in a list, or as lists under keys such as `motors`."""
    if isinstance(names, dict):
        names = (
            [*names] if all(isinstance(each, int) for each in names.values()) else [*names.values()]
        )
    if isinstance(names, list):
        return [name for part in names for name in _flat(part)]
    return [] if names is None else [str(names)]
