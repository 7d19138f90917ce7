"""Minari datasets, as a folder or as `minari:ID` for a downloaded one."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.layouts import check_shapes, from_episodes
from jaxwm.data.log import Log
from jaxwm.data.readers.base import Cells, Table, check_size, reading
from jaxwm.errors import InputError

PREFIX = "minari:"


def is_minari(path: Path) -> bool:
    folders = (each for each in (path, path / "data") if (each / "metadata.json").is_file())
    return str(path).startswith(PREFIX) or any(
        (folder / "main_data.hdf5").exists() or (folder / "0").is_dir() for folder in folders
    )


def open_minari(path: Path) -> Table:
    return Table(str(path), {}, lambda request: Cells([]), layout=lambda: _read(path))


def _read(path: Path) -> Log:
    try:
        import minari
        from minari.storage import get_dataset_path
    except ImportError:
        raise InputError(
            f"{path} is a Minari dataset, which needs: pip install 'minari[hdf5]'"
        ) from None
    from gymnasium.spaces import flatdim

    root = path if path.is_dir() else get_dataset_path(path.as_posix().removeprefix(PREFIX))
    folder = root / "data" if (root / "data").is_dir() else root
    if not (folder / "metadata.json").exists():
        raise InputError(
            f"{path} is not a Minari dataset on this machine: no metadata.json in {folder}"
        )
    with reading(path, "Minari"):
        # Without the spaces, Minari would import and build the environment that the file names.
        recorded = json.loads((folder / "metadata.json").read_bytes())
        if not all(recorded.get(f"{part}_space") for part in ("observation", "action")):
            raise InputError(f"{path} does not record its observation and action spaces")
        dataset = minari.MinariDataset(folder)
        steps, spaces = int(dataset.total_steps), (dataset.observation_space, dataset.action_space)
        shapes = ((steps, *(space.shape or [flatdim(space)])) for space in spaces)
        check_size(list(shapes), str(path))
        pairs = ((each.observations, each.actions) for each in dataset.iterate_episodes())
        return from_episodes(([_joined(part, path) for part in pair] for pair in pairs), str(path))


def _joined(values: Any, path: Path) -> np.ndarray:
    """The parts of a Dict space, in the order of their names, or of a Tuple space, side by side."""
    if isinstance(values, Mapping):
        values = tuple(values[key] for key in sorted(values))
    if isinstance(values, tuple):
        return np.column_stack([_joined(part, path) for part in values])
    check_shapes({"observations": np.shape(values), "actions": ()}, str(path))
    return np.asarray(values)
