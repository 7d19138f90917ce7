"""Zarr stores, and among them Diffusion Policy's replay buffer."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.columns import Columns
from jaxwm.data.readers.base import EPISODE, Stored, Table, reading, table_of
from jaxwm.errors import InputError

_ENDS = "meta/episode_ends"
# A store names its own codecs, and some of those, such as pickle, run code.
_SAFE_CODECS = {"blosc", "zstd", "zlib", "gzip", "lz4", "lzma", "bz2", "delta", "shuffle"}
_SAFE_CODECS |= {"bytes", "transpose", "crc32c", "sharding_indexed", "fixedscaleoffset"}


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").exists() or (path / "zarr.json").exists()


def open_zarr(path: Path) -> Table:
    arrays = {}
    with reading(path, "zarr"):
        for file in sorted([*path.rglob(".zarray"), *path.rglob("zarr.json")]):
            header = json.loads(file.read_bytes())
            if "shape" in header:
                safe = _codecs(header) <= _SAFE_CODECS
                dtype = np.dtype(header.get("dtype") or header["data_type"] if safe else object)
                name = file.parent.relative_to(path).as_posix()
                arrays[name] = Stored(tuple(header["shape"]), dtype, partial(_load, file.parent))
        if _ENDS not in arrays or not arrays[_ENDS].is_rows:
            return table_of(arrays, str(path), "zarr")
        lengths = np.diff(arrays[_ENDS].load(), prepend=0)
    arrays = {
        name.removeprefix("data/"): each
        for name, each in arrays.items()
        if name.startswith("data/")
    }
    vectors = [name for name, each in arrays.items() if each.is_rows and name != "action"]
    labels = partial(np.repeat, np.arange(len(lengths)), lengths)
    arrays[EPISODE] = Stored((int(lengths.sum()),), np.dtype(int), labels)
    states = ["state"] if "state" in vectors else vectors
    usual = Columns(states or None, ["action"] if "action" in arrays else None, episode=EPISODE)
    return table_of(arrays, str(path), "zarr", usual)


def _codecs(header: Any) -> set[str]:
    """Every codec that an array's header names, in version 2 or 3 of the format."""
    steps = [header.get("compressor"), *(header.get("filters") or ()), *header.get("codecs", ())]
    steps = [step for step in (*steps, *header.get("index_codecs", ())) if step]
    names = {step.get("id") or step["name"] for step in steps}
    return names.union(*(_codecs(step.get("configuration", {})) for step in steps))


def _load(folder: Path) -> np.ndarray:
    try:
        import zarr
    except ImportError:
        raise InputError(f"{folder} is a zarr array, which needs: pip install zarr") from None
    return np.asarray(
        zarr.open_array(zarr.storage.LocalStore(folder, read_only=True), mode="r")[...]
    )
