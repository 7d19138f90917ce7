"""NumPy's .npz archives, and the record that jaxwm leaves in those it simulates."""

import json
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.readers.base import Stored, Table, reading, table_of
from jaxwm.errors import InputError

# Files that jaxwm simulates say so under this key, as JSON text.
ORIGIN_KEY = "jaxwm_origin"
ORIGIN_VERSION = 1
_MAX_ORIGIN_BYTES = 2**20


def open_npz(path: Path) -> Table:
    arrays = {}
    with reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as member:
                if np.lib.format.read_magic(member) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(member)
            arrays[name.removesuffix(".npy")] = Stored(shape, dtype, partial(_load, path, name))
    return table_of(arrays, str(path), ".npz")


def read_origin(path: Path) -> dict[str, Any]:
    """How jaxwm simulated this file, or nothing if it came from elsewhere."""
    if not zipfile.is_zipfile(path):
        return {}
    with reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        member = archive.NameToInfo.get(f"{ORIGIN_KEY}.npy")
        if member is None or member.file_size > _MAX_ORIGIN_BYTES:
            return {}
        text = str(_load(path, member.filename))
    try:
        origin = dict(json.loads(text))
        newer = origin.get("version", 0) > ORIGIN_VERSION
    except (ValueError, TypeError):
        raise InputError(f"{path}: its '{ORIGIN_KEY}' record is damaged") from None
    if newer:
        raise InputError(f"{path} was written by a newer jaxwm; upgrade to read it")
    return origin


def _load(path: Path, name: str) -> np.ndarray:
    with zipfile.ZipFile(path) as archive:
        return np.lib.format.read_array(archive.open(name), allow_pickle=False)
