"""Read trajectories from .npz and HDF5 files, and from Minari datasets."""

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.layouts import KEYS, check_shapes, from_arrays, from_episodes
from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

# Files that jaxwm simulates say so under this key, as JSON text.
ORIGIN_KEY = "jaxwm_origin"
ORIGIN_VERSION = 1
MAX_BYTES = 16 * 2**30  # as float32
_MAX_ORIGIN_BYTES = 2**20
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_MINARI_PREFIX = "minari:"


def read_trajectories(path: Path) -> Trajectories:
    """An .npz or HDF5 file, a Minari dataset's folder, or `minari:ID` for a downloaded one."""
    if _is_minari(path):
        return _read_minari(path)
    read = _read_hdf5 if path.suffix.lower() in _HDF5_SUFFIXES else _read_npz
    return from_arrays(read(path), str(path))


def read_origin(path: Path) -> dict[str, Any]:
    """How jaxwm simulated this file, or nothing if it came from elsewhere."""
    if _is_minari(path) or path.suffix.lower() in _HDF5_SUFFIXES:
        return {}
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        member = archive.NameToInfo.get(f"{ORIGIN_KEY}.npy")
        if member is None or member.file_size > _MAX_ORIGIN_BYTES:
            return {}
        text = str(np.lib.format.read_array(archive.open(member), allow_pickle=False))
    try:
        origin = dict(json.loads(text))
        newer = origin.get("version", 0) > ORIGIN_VERSION
    except (ValueError, TypeError):
        raise InputError(f"{path}: its '{ORIGIN_KEY}' record is damaged") from None
    if newer:
        raise InputError(f"{path} was written by a newer jaxwm; upgrade to read it")
    return origin


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        keys, headers = [key for key in KEYS if f"{key}.npy" in archive.namelist()], {}
        for key in keys:
            with archive.open(f"{key}.npy") as member:
                old = np.lib.format.read_magic(member) == (1, 0)
                read = (
                    np.lib.format.read_array_header_1_0
                    if old
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = read(member)
            headers[key] = shape, dtype
        _check_headers(path, headers)
        return {
            key: np.lib.format.read_array(archive.open(f"{key}.npy"), allow_pickle=False)
            for key in keys
        }


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    import h5py

    with _reading(path, "HDF5"), path.open("rb") as raw, h5py.File(raw) as file:
        stored = {key: file[key] for key in KEYS if key in file}
        if groups := [key for key in stored if not isinstance(stored[key], h5py.Dataset)]:
            raise InputError(f"{path}: '{groups[0]}' is a group, where one array is needed")
        _check_headers(path, {key: (each.shape or (), each.dtype) for key, each in stored.items()})
        return {key: each[()] for key, each in stored.items()}


def _is_minari(path: Path) -> bool:
    return path.is_dir() or str(path).startswith(_MINARI_PREFIX)


def _read_minari(path: Path) -> Trajectories:
    try:
        import minari
        from minari.storage import get_dataset_path
    except ImportError:
        raise InputError(
            f"{path} is taken for a Minari dataset, which needs: pip install 'minari[hdf5]'"
        ) from None
    from gymnasium.spaces import flatdim

    root = path if path.is_dir() else get_dataset_path(path.as_posix().removeprefix(_MINARI_PREFIX))
    folder = root / "data" if (root / "data").is_dir() else root
    if not (folder / "metadata.json").exists():
        raise InputError(
            f"{path} is not a Minari dataset on this machine: no metadata.json in {folder}"
        )
    with _reading(path, "Minari"):
        # Without the spaces, Minari would import and build the environment that the file names.
        recorded = json.loads((folder / "metadata.json").read_bytes())
        if not all(recorded.get(f"{part}_space") for part in ("observation", "action")):
            raise InputError(f"{path} does not record its observation and action spaces")
        dataset = minari.MinariDataset(folder)
        steps, spaces = int(dataset.total_steps), (dataset.observation_space, dataset.action_space)
        shapes = ((steps, *(space.shape or [flatdim(space)])) for space in spaces)
        _check_headers(path, {key: (next(shapes), np.dtype("f4")) for key in KEYS[:2]})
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


def _check_headers(path: Path, headers: Mapping[str, tuple[tuple[int, ...], np.dtype]]) -> None:
    for key, (_, dtype) in headers.items():
        if dtype.kind not in "biuf":
            kind = "Python objects, which are never loaded" if dtype.hasobject else dtype
            raise InputError(f"{path}: '{key}' must hold numbers, not {kind}")
    check_shapes({key: shape for key, (shape, _) in headers.items()}, str(path))
    if sum(4 * math.prod(shape) for shape, _ in headers.values()) > MAX_BYTES:
        raise InputError(f"{path}: its arrays exceed the limit of {MAX_BYTES >> 30} GiB as float32")


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        reason = " ".join(str(error).split())
        raise InputError(
            f"{path} is not a readable {kind} file, or is cut short: {reason}"
        ) from None
