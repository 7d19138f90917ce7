"""Read trajectories from an .npz file in OGBench's raw layout."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxwm.data.trajectories import Trajectories
from jaxwm.errors import InputError

# Files that jaxwm simulates say so under this key, as JSON text.
ORIGIN_KEY = "jaxwm_origin"
ORIGIN_VERSION = 1
MAX_BYTES = 16 * 2**30
_REQUIRED = ("observations", "actions", "terminals")
# These mark layouts in which `terminals` alone does not say where the episodes end.
_OTHER_LAYOUTS = ("valids", "timeouts")


def read_origin(path: Path) -> dict[str, Any]:
    """How jaxwm simulated this file, or nothing if it came from elsewhere."""
    arrays = _read_arrays(path, (ORIGIN_KEY,))
    try:
        origin = dict(json.loads(str(arrays.get(ORIGIN_KEY, "{}"))))
        newer = origin.get("version", 0) > ORIGIN_VERSION
    except (ValueError, TypeError):
        raise InputError(f"{path}: its '{ORIGIN_KEY}' record is damaged") from None
    if newer:
        raise InputError(f"{path} was written by a newer jaxwm; upgrade to read it")
    return origin


def read_trajectories(path: Path) -> Trajectories:
    arrays = _read_arrays(path, _REQUIRED + _OTHER_LAYOUTS)
    if missing := [name for name in _REQUIRED if name not in arrays]:
        raise InputError(f"{path} has no '{missing[0]}' array; it needs {', '.join(_REQUIRED)}")
    if other := [name for name in _OTHER_LAYOUTS if name in arrays]:
        raise InputError(
            f"{path} has a '{other[0]}' array, so it is not in OGBench's raw layout; "
            "save it without, and with 'terminals' set on each episode's last row only"
        )
    states, actions, terminals = (_as_rows(path, name, arrays[name]) for name in _REQUIRED)
    if not len(states) == len(actions) == len(terminals):
        raise InputError(
            f"{path}: unequal lengths: {len(states)} observations, {len(actions)} actions, "
            f"{len(terminals)} terminals"
        )
    if terminals.shape[1] != 1 or not np.isin(terminals, (0, 1)).all():
        raise InputError(f"{path}: 'terminals' must be one flag, 0 or 1, for each row")
    bounds = np.unique([0, *(np.flatnonzero(terminals) + 1), len(states)])
    trajectories = Trajectories(states, actions, bounds)
    if trajectories.transitions == 0:
        raise InputError(f"{path} has no transitions: no episode is longer than one row")
    return trajectories


def _read_arrays(path: Path, names: tuple[str, ...]) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if m.filename.removesuffix(".npy") in names]
            if sum(member.file_size for member in members) > MAX_BYTES:
                raise ValueError(f"its arrays exceed the limit of {MAX_BYTES >> 30} GiB")
            return {
                member.filename.removesuffix(".npy"): np.lib.format.read_array(
                    archive.open(member), allow_pickle=False
                )
                for member in members
            }
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"{path} is not a readable .npz file: {error}") from None


def _as_rows(path: Path, name: str, values: np.ndarray) -> np.ndarray:
    """[N] or [N, D] numbers of any type -> [N, D] finite float32."""
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or values.size == 0:
        raise InputError(
            f"{path}: '{name}' must be numbers of shape [rows, width], "
            f"not {values.dtype} of shape {list(values.shape)}"
        )
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(values.reshape(len(values), -1), np.float32)
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"{path}: '{name}' is not finite at row {row}, column {column}")
    return rows
