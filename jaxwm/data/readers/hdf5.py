"""HDF5 files: arrays of all rows, as in D4RL, or a group for each episode, as in robomimic."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.columns import Columns
from jaxwm.data.readers.base import (
    EPISODE,
    Cells,
    Request,
    Stored,
    Table,
    check_size,
    natural,
    reading,
    table_of,
)
from jaxwm.errors import InputError

# Isaac Lab repeats the last action among the observations, where it would be free to predict.
_NO_STATES = ("obs/actions", "obs/last_action")


def open_hdf5(path: Path) -> Table:
    arrays = arrays_in(path)
    demos: dict[str, dict[str, Stored]] = {}
    for name, each in arrays.items():
        top, *rest = name.split("/", 2)
        if top == "data" and len(rest) == 2 and rest[0].startswith("demo"):
            demos.setdefault(rest[0], {})[rest[1]] = each
    if not demos:
        return table_of(arrays, str(path), "HDF5")
    return _robomimic(path, {name: demos[name] for name in sorted(demos, key=natural)})


def arrays_in(path: Path) -> dict[str, Stored]:
    """Every array that the file itself holds. Links to other files are not followed."""
    import h5py

    arrays = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            arrays[name] = Stored(item.shape or (), item.dtype, partial(_load, path, name))

    with reading(path, "HDF5"), path.open("rb") as raw, h5py.File(raw) as file:
        file.visititems(visit)
    return arrays


def _load(path: Path, name: str) -> np.ndarray:
    import h5py

    with path.open("rb") as raw, h5py.File(raw) as file:
        return np.asarray(file[name][()])


def _robomimic(path: Path, demos: dict[str, dict[str, Stored]]) -> Table:
    longest = max(demos.values(), key=lambda demo: max(each.shape[:1] for each in demo.values()))
    listed = table_of(longest, str(path), "HDF5")
    vectors = [name for name in listed.headers if len(longest[name].shape) < 3]
    states = [name for name in vectors if name.startswith("obs/") and name not in _NO_STATES]
    states = states or [name for name in vectors if name == "states"]
    usual = Columns(states or None, ["actions"] if "actions" in vectors else None, episode=EPISODE)

    def read(request: Request) -> Cells:
        import h5py

        names = [
            name for name, columns in listed.headers.items() if {*columns} & {*request.columns}
        ]
        for label, demo in demos.items():
            if lacking := [name for name in names if name not in demo]:
                raise InputError(f"{path}: {label!r} has no {lacking[0]!r}")
            if len({demo[name].shape[0] for name in names}) > 1:
                raise InputError(f"{path}: the arrays of {label!r} have unequal lengths")
        check_size([demo[name].shape for demo in demos.values() for name in names], str(path))
        blocks = []
        with reading(path, "HDF5"), path.open("rb") as raw, h5py.File(raw) as file:
            for label, demo in demos.items():
                block = {EPISODE: np.full(demo[names[0]].shape[0], label, object)}
                for name in names:
                    rows = file["data"][label][name][()]
                    rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))
                    block |= dict(zip(listed.headers[name], rows.T, strict=True))
                blocks.append(block)
        return Cells(blocks, np.concatenate([np.arange(len(block[EPISODE])) for block in blocks]))

    # robomimic's `dones` marks success, and the groups already tell the episodes apart.
    headers = {name: columns for name, columns in listed.headers.items() if name != "dones"}
    return replace(
        listed, headers=headers | {EPISODE: (EPISODE,)}, read=read, usual=usual, layout=None
    )
